//! A whole set of policies: loading it, and judging by it.

use std::collections::HashMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::index::Index;
use super::matcher::Reading;
use super::{
    Action, Defaults, Hook, Judgement, Match, Problem, Problems, Rule, SHELL_TOOL, Subject, Undecided, reader,
};
use crate::redact::{Kind, Masks};
use crate::tool::Effect;

/// The text of one policy file.
#[derive(Debug, Clone)]
pub struct Source {
    /// What errors call it; usually its path.
    pub name: String,
    /// One policy, or an array of them, as JSON.
    pub text: String,
}

/// Rules that are known to be valid, in the order of their files.
#[derive(Debug)]
pub struct PolicySet {
    rules: Vec<Arc<Rule>>,
    version: String,
    by_hook: [Index; Hook::NAMES.len()],
}

impl PolicySet {
    /// Reads every source. One problem in any of them fails the whole set.
    pub fn parse(sources: &[Source]) -> Result<Self, Problems> {
        let (mut rules, mut problems) = (Vec::new(), Vec::new());
        let mut defined_in = HashMap::new();
        for source in sources {
            for found in reader::read(source, &mut defined_in) {
                match found {
                    Ok(rule) => rules.push(Arc::new(rule)),
                    Err(problem) => problems.push(problem),
                }
            }
        }
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        let by_hook = std::array::from_fn(|hook| {
            let of_hook = rules.iter().enumerate().filter(|(_, rule)| rule.hook as usize == hook);
            Index::new(of_hook.map(|(number, rule)| (number, rule.matcher.needles())))
        });
        Ok(Self { rules, version: Self::version_of(sources), by_hook })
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

    /// Every rule.
    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The rule with this id, or a message that names the nearest ones.
    pub fn rule(&self, id: &str) -> Result<&Rule, String> {
        self.rules.iter().find(|rule| rule.id == id).map(|rule| &**rule).ok_or_else(|| {
            match crate::suggest::nearest(id, self.rules.iter().map(|rule| rule.id.as_str())).first() {
                Some(near) => format!("no policy has the id {id:?}; did you mean {near:?}?"),
                None => format!("no policy has the id {id:?}"),
            }
        })
    }

    /// With a tool's `effect`, the defaults apply. Without one, what no rule matches is allowed.
    pub(crate) fn judge(
        &self,
        subject: &Subject,
        effect: Option<Effect>,
        defaults: Defaults,
    ) -> Result<Judgement, Undecided> {
        let topic = subject.topic;
        let index = &self.by_hook[topic.hook as usize];
        let is_shell =
            effect.is_some() && topic.tool.is_some_and(|tool| tool.eq_ignore_ascii_case(SHELL_TOOL));
        let mut matches = Vec::new();
        if !index.is_empty() {
            for number in
                index.candidates(subject.lines().iter().map(|line| line.text.as_str()).chain(topic.tool))
            {
                let rule = &self.rules[number];
                if rule.applies_to(topic.role) && !(is_shell && rule.action == Action::Allow) {
                    matches.extend(rule.find(subject)?.map(|why| Match { rule: rule.clone(), why }));
                }
            }
        }
        let fallback = match effect {
            None => (Action::Allow, "no rule matches"),
            Some(_) if is_shell => (defaults.write, "no `command` rule allows this shell command"),
            Some(Effect::Reads) => {
                (defaults.read, "the tool only reads, and the default for such tools applies")
            }
            Some(Effect::Writes) => (defaults.write, "the tool writes, and no rule allows this call"),
        };
        Ok(Judgement { matches, fallback })
    }
}

impl Rule {
    fn reading<'s, 'a>(&self, subject: &'s Subject<'a>) -> Reading<'s, 'a> {
        Reading { subject, anchored: self.action == Action::Allow }
    }

    fn undecided(&self, cause: String) -> Undecided {
        Undecided { rule: self.id.clone(), cause }
    }

    /// Why the rule's `match` holds, if it does. Roles and limits play no part.
    pub(crate) fn find(&self, subject: &Subject) -> Result<Option<String>, Undecided> {
        self.matcher.find(&self.reading(subject), self.stance()).map_err(|cause| self.undecided(cause))
    }
}

impl Judgement {
    /// Adds what the `redact` rules matched to `masks`.
    pub(crate) fn mask(&self, subject: &Subject, masks: &mut Masks) -> Result<(), Undecided> {
        for rule in self.matches.iter().map(|found| &found.rule).filter(|rule| rule.action == Action::Redact)
        {
            if !rule.matcher.mask(&rule.reading(subject), masks).map_err(|cause| rule.undecided(cause))? {
                masks.add_whole(subject.content(), Kind::Policy);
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
