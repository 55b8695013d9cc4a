//! A whole set of policies: loading it, and judging by it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};

use super::coverage::Coverage;
use super::index::Index;
use super::matcher::{Evaluation, TargetKind};
use super::outline::Slot;
use super::{
    Action, Defaults, Hook, Judgement, Limit, Match, Measure, Prerequisite, Problem, Problems, RenderedInput,
    Rule, RuleInput, Source, Undecided, reader,
};
use crate::rules::redact::{Kind, Masks};
use crate::rules::render::KeyOrder;
use crate::rules::shell::{Access, Command, Effects, File, PathScope, Programs, Surroundings};

/// A file with this ending describes programs, not policies.
pub(crate) const PROGRAMS_ENDING: &str = "programs.toml";

pub(super) fn describes_programs(source: &Source) -> bool {
    source.name.to_lowercase().ends_with(PROGRAMS_ENDING)
}

/// What kind of tool is called, which decides the default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToolKind {
    Reads,
    Writes,
    Shell,
    /// A verb on the task that its caller holds.
    OwnTask,
}

/// Rules that are known to be valid, in the order of their files.
#[derive(Debug)]
pub struct PolicySet {
    /// The rules in force, which leaves out those in shadow.
    slots: Vec<Slot>,
    /// The same, once something needs all of them read.
    rules: OnceLock<Vec<Arc<Rule>>>,
    /// If any are in shadow: a set in which those are in force too.
    trial: Option<Box<Self>>,
    version: String,
    by_hook: [Index; Hook::NAMES.len()],
    /// The rules that hold or block files by their path.
    about_files: Vec<Arc<Rule>>,
    /// The rules with an `after`.
    remembering: Vec<Arc<Rule>>,
    /// The rules with a `trusted` match.
    asking_for_trust: Vec<Arc<Rule>>,
    /// The orders in which restricting patterns name several arguments.
    key_orders: Vec<KeyOrder>,
    programs: Arc<Programs>,
}

impl PolicySet {
    /// Reads every source. One problem in any of them fails the whole set.
    pub fn parse(sources: &[Source]) -> Result<Self, Problems> {
        let (mut rules, mut problems) = (Vec::new(), Vec::new());
        let mut defined_in = HashMap::new();
        let mut programs = Programs::default();
        for source in sources {
            if describes_programs(source) {
                problems.extend(programs.read(source).err());
                continue;
            }
            for found in reader::read(source, &mut defined_in) {
                match found {
                    Ok(rule) => rules.push(Slot::Read(Arc::new(rule))),
                    Err(problem) => problems.push(problem),
                }
            }
        }
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        Ok(Self::of(rules, Arc::new(programs), Self::version_of(sources)))
    }

    /// These rules and some more, to try out. It keeps this set's version.
    pub(crate) fn with(&self, source: &Source) -> Result<Self, Problems> {
        let more = reader::read(source, &mut HashMap::new()).into_iter();
        let more = more.map(|rule| rule.map(|rule| Slot::Read(Arc::new(rule))));
        let rules = self.widest().slots.iter().cloned().map(Ok).chain(more).collect::<Result<_, _>>()?;
        Ok(Self::of(rules, self.programs.clone(), self.version.clone()))
    }

    /// The rules that block whatever came before, if there are any about files or commands.
    #[cfg(feature = "builtin")]
    pub(crate) fn only_blocks(&self) -> Option<Self> {
        let blocks = |rule: &&Arc<Rule>| {
            (rule.action, rule.hook) == (Action::Block, Hook::PreToolCall)
                && !rule.depends_on_history()
                && rule.matcher.is_about_effects()
        };
        let rules: Vec<_> = self.at_least(Action::Block).filter(blocks).cloned().map(Slot::Read).collect();
        (!rules.is_empty()).then(|| Self::of(rules, self.programs.clone(), self.version.clone()))
    }

    /// Whether a rule names this program itself, and so matches it whatever its arguments.
    #[cfg(feature = "builtin")]
    pub(crate) fn names_program(&self, role: &str, program: &str, surroundings: &Surroundings) -> bool {
        fn names(matcher: &super::matcher::Matcher, command: &Command, surroundings: &Surroundings) -> bool {
            match matcher {
                super::matcher::Matcher::Command(commands) => {
                    commands.match_any_use_of(command, surroundings)
                }
                super::matcher::Matcher::Any(all) => all.iter().any(|one| names(one, command, surroundings)),
                _ => false,
            }
        }
        let command = Command { program: program.to_owned(), ..Command::default() };
        self.in_force()
            .iter()
            .any(|rule| rule.applies_to(role) && names(&rule.matcher, &command, surroundings))
    }

    pub(super) fn of(rules: Vec<Slot>, programs: Arc<Programs>, version: String) -> Self {
        let is_shadow = |slot: &Slot| slot.as_read().is_some_and(|rule| rule.is_shadow);
        if !rules.iter().any(is_shadow) {
            return Self::indexed(rules, programs, version);
        }
        let in_force = rules.iter().filter(|slot| !is_shadow(slot)).cloned().collect();
        let trial = Some(Box::new(Self::indexed(rules, programs.clone(), version.clone())));
        Self { trial, ..Self::indexed(in_force, programs, version) }
    }

    fn indexed(slots: Vec<Slot>, programs: Arc<Programs>, version: String) -> Self {
        let by_hook = std::array::from_fn(|hook| {
            let of_hook = slots.iter().enumerate().filter(|(_, slot)| slot.hook() as usize == hook);
            Index::new(of_hook.map(|(number, slot)| (number, slot.needles())))
        });
        let rules = || slots.iter().filter_map(Slot::as_read);
        let is_about_files = |rule: &&Arc<Rule>| {
            rule.action >= Action::RequireApproval
                && !rule.depends_on_history()
                && rule.matcher.has(TargetKind::File)
        };
        let about_files = rules().filter(is_about_files).cloned().collect();
        let remembering = rules().filter(|rule| rule.remembers()).cloned().collect();
        let asking_for_trust = rules().filter(|rule| rule.asks_for_trust()).cloned().collect();
        let mut key_orders = Vec::new();
        for rule in rules().filter(|rule| rule.hook == Hook::PreToolCall && rule.action > Action::Allow) {
            rule.matcher.add_key_orders(&mut key_orders);
        }
        Self {
            slots,
            rules: OnceLock::new(),
            trial: None,
            remembering,
            asking_for_trust,
            version,
            by_hook,
            about_files,
            key_orders,
            programs,
        }
    }

    /// The `given` orders, and those in which a pattern names these arguments, so that no order of keys slips past it.
    pub(crate) fn key_orders<'a>(
        &'a self,
        given: &[&'a KeyOrder],
        arguments: &serde_json::Value,
    ) -> Vec<&'a KeyOrder> {
        given
            .iter()
            .copied()
            .chain(self.widest().key_orders.iter().filter(|order| order.lists_several_of(arguments)))
            .collect()
    }

    /// Depends on the files' content alone, so equal sets on two machines have one version.
    pub(crate) fn version_of(sources: &[Source]) -> String {
        let mut hasher = Sha256::new();
        for source in sources {
            hasher.update((source.text.len() as u64).to_be_bytes());
            hasher.update(&source.text);
        }
        hex::encode(&hasher.finalize()[..8])
    }

    /// Names this set in the log.
    pub fn version(&self) -> &str {
        &self.version
    }

    fn widest(&self) -> &Self {
        self.trial.as_deref().unwrap_or(self)
    }

    /// Every rule, those in shadow too.
    pub fn rules(&self) -> &[Arc<Rule>] {
        self.widest().in_force()
    }

    pub(crate) fn in_force(&self) -> &[Arc<Rule>] {
        self.rules.get_or_init(|| self.slots.iter().map(|slot| slot.rule().clone()).collect())
    }

    /// The rules in force whose action is this strict.
    pub(super) fn at_least(&self, action: Action) -> impl Iterator<Item = &Arc<Rule>> {
        self.slots.iter().filter(move |slot| slot.action() >= action).map(Slot::rule)
    }

    /// The rules in force, perhaps without the ordinary ones, which [may wait](super::outline) to be read.
    pub(crate) fn special_rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.slots.iter().filter_map(Slot::as_read)
    }

    /// Of every rule, those in shadow too.
    pub(crate) fn ids_and_files(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.widest().slots.iter().map(Slot::id_and_file)
    }

    /// The rules that allow only after an earlier call has succeeded.
    pub(crate) fn prerequisites(&self) -> impl Iterator<Item = (&Arc<Rule>, &Prerequisite)> {
        self.widest().remembering.iter().filter_map(|rule| Some((rule, rule.prerequisite.as_deref()?)))
    }

    /// The rules with a `trusted` match, those in shadow too.
    pub(super) fn asking_for_trust(&self) -> &[Arc<Rule>] {
        &self.widest().asking_for_trust
    }

    /// Whether a reported outcome can let a later call through, so that an agent must not report one itself.
    pub(crate) fn rewards_outcomes(&self) -> bool {
        let sums = |limit: &Limit| matches!(limit.measure, Measure::Sum(_));
        self.special_rules().any(|rule| rule.prerequisite.is_some() || rule.limit.as_ref().is_some_and(sums))
            || self.trusts_results()
    }

    /// The rule with this id, or a message that names the nearest ones.
    pub fn rule(&self, id: &str) -> Result<&Rule, String> {
        self.rules().iter().find(|rule| rule.id == id).map(|rule| &**rule).ok_or_else(|| {
            match crate::base::nearest::ranked(id, self.rules().iter().map(|rule| rule.id.as_str())).first() {
                Some(near) => format!("no policy has the id {id:?}; did you mean {near:?}?"),
                None => format!("no policy has the id {id:?}"),
            }
        })
    }

    pub(crate) fn programs(&self) -> &Programs {
        &self.programs
    }

    /// Like [`Self::judge`], and also finds what the shadow rules would say.
    pub(crate) fn judge_with_shadows(
        &self,
        rendered: &RenderedInput,
        tool_kind: Option<ToolKind>,
        defaults: Defaults,
    ) -> Result<Judgement, Undecided> {
        let mut judgement = self.judge(rendered, tool_kind, defaults)?;
        judgement.trial =
            self.trial.as_ref().map(|trial| Box::new(trial.judge(rendered, tool_kind, defaults)));
        Ok(judgement)
    }

    /// Runs the rules in force on one input. For a call, `tool_kind` picks the default for what no rule allows.
    /// For a text it is `None`, and what no rule matches is allowed.
    pub(crate) fn judge(
        &self,
        rendered: &RenderedInput,
        tool_kind: Option<ToolKind>,
        defaults: Defaults,
    ) -> Result<Judgement, Undecided> {
        let input = rendered.input;
        let index = &self.by_hook[input.hook as usize];
        let effects = input.effects.map(|(effects, _)| effects);
        let (mut matches, mut coverage) = (Vec::new(), Coverage::new(effects));
        let (mut last, mut waiting) = (Vec::new(), Vec::new());
        if !index.is_empty() {
            for number in index.candidates(rendered) {
                let rule = self.slots[number].rule();
                let why = match rule.action {
                    _ if !rule.applies_to(input.role) => None,
                    _ if let Some(prerequisite) = rule.unmet_prerequisite(&input) => {
                        waiting.extend(rule.find(rendered)?.map(|_| (&rule.id, prerequisite)));
                        None
                    }
                    _ if input.confinement.is_some() && rule.needs_standing() => {
                        last.push(rule);
                        None
                    }
                    Action::Allow => coverage
                        .add(rule, &rule.evaluation(rendered), effects, tool_kind == Some(ToolKind::Shell))
                        .map_err(|cause| rule.undecided(cause))?,
                    _ => rule.find(rendered)?,
                };
                matches.extend(why.map(|why| Match::new(rule, why)));
            }
        }
        let obstacle = self.judge_by_standing(&last, rendered, defaults, &mut coverage, &mut matches)?;
        let names_what_it_writes = effects.is_some_and(|effects| {
            effects.files().any(|file| file.access == Access::Write && file.scope != PathScope::Guess)
        });
        let names_files =
            effects.is_some_and(|effects| effects.files().any(|file| file.scope != PathScope::Guess));
        let (action, reason) = match tool_kind {
            None => (Action::Allow, "no rule matches"),
            Some(ToolKind::Shell) => (Action::Allow, "it runs and touches nothing that needs a rule"),
            Some(_) if coverage.call => (Action::Allow, "a rule allows it"),
            Some(ToolKind::OwnTask) => (Action::Allow, "it only moves the task that its caller holds"),
            Some(ToolKind::Reads) if names_files => (Action::Allow, "it only reads in the workspace"),
            Some(ToolKind::Reads) => {
                (defaults.read, "the tool only reads, and the default for such tools applies")
            }
            Some(ToolKind::Writes) if names_what_it_writes => {
                (Action::Allow, "the default for its files applies")
            }
            Some(ToolKind::Writes) => (defaults.write, "the tool writes, and no rule allows this call"),
        };
        let needs_defaults = tool_kind.is_some() && (!coverage.call || coverage.has_unknown_part);
        let strictest_uncovered =
            input.effects.filter(|_| needs_defaults).and_then(|(effects, surroundings)| {
                coverage.strictest_uncovered(effects, surroundings, defaults)
            });
        for found in &mut matches {
            if let Some(limit) = &found.rule.limit {
                found.charge = limit.charge(&input);
            }
        }
        let mut judgement = Judgement {
            arms: Vec::new(),
            meets: Vec::new(),
            trial: None,
            matches,
            fallback: (action, reason.to_owned()),
            coverage,
            warnings_for_approver: Vec::new(),
        };
        for rule in self.remembering.iter().filter(|_| tool_kind.is_some()) {
            if let Some(after) = &rule.after {
                judgement.arms.extend(after.find(rendered)?.map(|_| rule.id.clone()));
            }
            if let Some(prerequisite) = &rule.prerequisite {
                let subject = prerequisite.call.find(rendered)?.and_then(|_| prerequisite.subject_of(&input));
                judgement.meets.extend(subject.map(|subject| (rule.clone(), subject)));
            }
        }
        for (id, prerequisite) in waiting {
            judgement
                .warn_approver(format!("policy '{id}' allows it only after {}", prerequisite.describe()));
        }
        if let Some((action, why)) = strictest_uncovered {
            let explained =
                obstacle.map(|obstacle| format!("{obstacle}, so `contained` does not match, and {why}"));
            judgement.require(action, explained.unwrap_or(why));
        }
        if !self.asking_for_trust.is_empty()
            && judgement.may_hold()
            && let Some(origins) = self.origins(&input)
        {
            judgement.warn_approver(origins);
        }
        Ok(judgement)
    }

    /// Whether a rule holds or blocks this use of a file by `tool`, whatever else the call does.
    ///
    /// It goes by the name alone. `tracked` says whether to take the file for one that a `path` match can
    /// leave out: one that git tracked, or whose content is public.
    pub(crate) fn restricts(
        &self,
        role: &str,
        tool: &str,
        file: File,
        tracked: bool,
        surroundings: &Surroundings,
    ) -> bool {
        let files = super::paths::Assumed { files: surroundings.files, tracked };
        let surroundings = &Surroundings { files: &files, ..*surroundings };
        let effects = Effects { commands: vec![Command { files: vec![file], ..Command::default() }] };
        let (arguments, redactor) = (serde_json::Value::Null, crate::rules::redact::Redactor::default());
        let input = RuleInput {
            effects: Some((&effects, surroundings)),
            ..RuleInput::of_call(role, tool, &arguments)
        };
        let rendered = RenderedInput::new(input, &redactor);
        let restricting = self.about_files.iter().filter(|rule| rule.applies_to(role));
        restricting.into_iter().any(|rule| !matches!(rule.find(&rendered), Ok(None)))
    }

    /// The secrets in a context, which is given as a call's arguments, and the parts of it that a `redact` rule for calls points at.
    pub(crate) fn masks_in(&self, context: &RenderedInput) -> Masks {
        let mut masks = context.secrets().clone();
        let redacts = |rule: &&Arc<Rule>| {
            (rule.action, rule.hook) == (Action::Redact, Hook::PreToolCall)
                && rule.applies_to(context.input.role)
        };
        for rule in
            self.special_rules().filter(redacts).filter(|rule| !matches!(rule.find(context), Ok(None)))
        {
            if rule.matcher.mask(&rule.evaluation(context), &mut masks).is_err() {
                masks.add_whole(context.content(), Kind::Policy);
            }
        }
        masks
    }

    /// A piece of a tool's output, as the `post_tool_call` rules and the registered secrets mask it.
    /// It also gives the `redact` rules that matched.
    pub(crate) fn masked_output(
        &self,
        role: &str,
        tool: &str,
        text: &str,
        redactor: &crate::rules::redact::Redactor,
    ) -> (String, Vec<Match>) {
        let text = serde_json::Value::from(text);
        let rendered = RenderedInput::new(
            RuleInput { tool: Some(tool), ..RuleInput::of_text(Hook::PostToolCall, role, &text) },
            redactor,
        );
        let mut masks = crate::rules::redact::Masks::default();
        masks.add_kinds(rendered.secrets(), &[crate::rules::redact::Kind::Registered]);
        let judged = self.judge(&rendered, None, super::Defaults::default());
        let matches =
            judged.and_then(|judgement| judgement.mask(&rendered, &mut masks).map(|()| judgement.matches));
        match (matches, masks.apply(&text)) {
            (Ok(mut matches), serde_json::Value::String(masked)) => {
                matches.retain(|found| found.rule.action == Action::Redact);
                (masked, matches)
            }
            _ => ("[withheld: this output could not be screened]\n".into(), Vec::new()),
        }
    }

    /// Whether a result can be screened line by line, as it is made: no rule needs to see all of it first.
    #[cfg(feature = "builtin")]
    pub(crate) fn screens_results_by_line(&self, role: &str) -> bool {
        let needs_all = |rule: &Rule| {
            rule.action > Action::Redact
                || (rule.action == Action::Redact
                    && !matches!(rule.matcher, super::matcher::Matcher::Secret(_)))
        };
        !self
            .special_rules()
            .any(|rule| rule.hook == Hook::PostToolCall && rule.applies_to(role) && needs_all(rule))
    }
}

impl Rule {
    pub(super) fn evaluation<'s, 'a>(&self, rendered: &'s RenderedInput<'a>) -> Evaluation<'s, 'a> {
        Evaluation {
            rendered,
            anchored: self.action == Action::Allow,
            standing: None,
            found: Default::default(),
        }
    }

    pub(super) fn undecided(&self, cause: String) -> Undecided {
        Undecided { rule: self.id.clone(), cause }
    }

    /// Why the rule's `match` holds, if it does. Roles and limits play no part.
    pub(crate) fn find(&self, rendered: &RenderedInput) -> Result<Option<String>, Undecided> {
        self.find_in(&self.evaluation(rendered), rendered.input.effects.map(|(effects, _)| effects))
            .map_err(|cause| self.undecided(cause))
    }
}

impl Judgement {
    /// Adds what the `redact` rules matched to `masks`.
    pub(crate) fn mask(&self, rendered: &RenderedInput, masks: &mut Masks) -> Result<(), Undecided> {
        for rule in self.matches.iter().map(|found| &found.rule).filter(|rule| rule.action == Action::Redact)
        {
            if !rule.matcher.mask(&rule.evaluation(rendered), masks).map_err(|cause| rule.undecided(cause))? {
                masks.add_whole(rendered.content(), Kind::Policy);
            }
        }
        Ok(())
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}
