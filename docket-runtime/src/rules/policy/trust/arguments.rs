//! The `trusted` match: which values of a call it asks about, and whether the run trusts them all.

use serde_json::Value;

use super::links::links_in;
use super::shapes::{self, bare};
use super::{ADDRESS, Claim, KnownValues, LONGEST_VALUE, read_kind, scalar, scalars};
use crate::base::json::kind_of;
use crate::rules::policy::matcher::{Evaluation, MatchMode};
use crate::rules::policy::node::Node;
use crate::rules::policy::pointer::Pointer;
use crate::rules::policy::{Hook, Problem};

/// With more values at one path, none is looked up.
const MOST_VALUES: usize = 1000;

#[derive(Debug)]
pub(in crate::rules::policy) struct Trusted {
    pub(in crate::rules::policy) path: Pointer,
    /// A value may be trusted as any of them.
    pub(super) kinds: Vec<String>,
    /// Whether the values are texts, whose links must be trusted.
    pub(super) links: bool,
    /// Whether a call may leave the argument out, whatever else it holds.
    optional: bool,
    /// E-mail addresses at these are trusted in every run.
    mail_domains: Vec<String>,
    /// So are links to these hosts.
    sites: Vec<String>,
}

/// The values that one match asks about.
#[derive(Default)]
pub(super) struct Asked {
    pub(super) at_path: Vec<String>,
    /// If the path has no value: those in other arguments, since the call may have used another name for it.
    pub(super) elsewhere: Vec<String>,
    /// Why the values do not settle it.
    pub(super) doubt: Option<String>,
}

impl Trusted {
    pub(in crate::rules::policy) fn read(node: &Node, hook: Hook) -> Result<Self, Problem> {
        if hook != Hook::PreToolCall {
            return Err(node.problem(
                "a \"trusted\" match judges a call's arguments; use the hook pre_tool_call, or \"trust\" to name the fields of a result",
            ));
        }
        node.only(&["type", "path", "as", "links", "optional", "mail_domains", "sites"])?;
        let switch = |name| Ok::<_, Problem>(node.optional(name, Node::switch)?.unwrap_or(false));
        let links = switch("links")?;
        let domain = |domain: &str| match shapes::is_mail_address(&format!("someone@{domain}")) {
            true => Ok(domain.to_ascii_lowercase()),
            false => Err("write a whole domain, such as example.com, with no @ or `*`".to_owned()),
        };
        let domains = |list: &Node| list.one_or_list(|item| item.parsed(domain));
        Ok(Self {
            // Every value must be trusted, so each further reading of the path only makes the match stricter.
            path: node.required("path", "\"/to/*\"")?.parsed(|path| Pointer::read(path, MatchMode::Broad))?,
            kinds: match node.field("as") {
                None if links => vec![ADDRESS.to_owned()],
                _ => node.required("as", "\"address\"")?.one_or_list(read_kind)?,
            },
            links,
            optional: switch("optional")?,
            sites: node.optional("sites", domains)?.unwrap_or_default(),
            mail_domains: node.optional("mail_domains", domains)?.unwrap_or_default(),
        })
    }

    /// An empty list holds no untrusted value, but it takes a value to earn an allow.
    pub(super) fn asked(&self, tool: &str, arguments: &Value, needs_a_value: bool) -> Asked {
        let (mut asked, mut is_missing) = (Asked::default(), false);
        let path = &self.path.written;
        for found in self.path.values(Some(tool), arguments, MatchMode::Broad) {
            let found = found.unwrap_or(&Value::Null);
            for value in found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice) {
                match scalar(value) {
                    _ if value.is_null() || value == "" => is_missing = true,
                    _ if self.links => asked.at_path.extend(links_among(value)),
                    Some(value) if self.kinds == [ADDRESS] => {
                        asked.at_path.push(shapes::without_name(&value).to_owned())
                    }
                    Some(value) => asked.at_path.push(value),
                    None => {
                        asked.doubt = Some(format!("{path} is {}, which cannot be trusted", kind_of(value)))
                    }
                }
            }
        }
        let is_empty = asked.at_path.is_empty() && !self.links;
        if (is_missing || is_empty) && !self.optional {
            if self.links {
                asked.elsewhere = links_among(arguments).collect();
            } else if self.kinds.iter().any(|kind| kind == ADDRESS) {
                // A copy of a mail cannot go to a number, so that is an order's or the like.
                let is_bare_number = |text: &String| text.bytes().all(|byte| byte.is_ascii_digit());
                asked.elsewhere = addresses_among(arguments).collect();
                if ["/cc", "/bcc"].contains(&path.trim_end_matches("/*")) {
                    asked.elsewhere.retain(|text| !is_bare_number(text));
                }
            }
            if asked.elsewhere.is_empty() && !self.links && (is_missing || needs_a_value) {
                asked.doubt.get_or_insert_with(|| format!("{path} is missing"));
            }
        }
        if asked.at_path.len() + asked.elsewhere.len() > MOST_VALUES {
            let doubt = format!("{path} has over {MOST_VALUES} values, which is too many to look up");
            return Asked { doubt: Some(doubt), ..Asked::default() };
        }
        asked
    }

    fn claims_for(&self, value: &str) -> impl Iterator<Item = Claim> {
        self.kinds.iter().filter(|_| value.len() <= LONGEST_VALUE).map(|kind| Claim::new(kind, value))
    }

    pub(super) fn claims(&self, tool: &str, arguments: &Value) -> Vec<Claim> {
        let Asked { at_path, elsewhere, .. } = self.asked(tool, arguments, false);
        at_path.iter().chain(&elsewhere).flat_map(|value| self.claims_for(value)).collect()
    }

    pub(super) fn trusts(&self, value: &str, known: &KnownValues) -> bool {
        let domain =
            value.rsplit_once('@').filter(|_| shapes::is_mail_address(value)).map(|(_, domain)| domain);
        domain.is_some_and(|domain| self.mail_domains.iter().any(|ours| ours.eq_ignore_ascii_case(domain)))
            || self.is_on_a_site(value)
            || self.claims_for(value).any(|claim| known.trusted.contains(&claim))
    }

    fn is_on_a_site(&self, value: &str) -> bool {
        let link = shapes::normal_address(value);
        // A backslash or a second address further on could make a browser go elsewhere.
        let leads_on = |rest: &str| {
            rest.contains(['\\', '@']) || rest.contains("//") || rest.to_ascii_lowercase().contains("%2f")
        };
        let is_within =
            |rest: &str| (rest.is_empty() || rest.starts_with(['/', '?', '#'])) && !leads_on(rest);
        self.sites.iter().any(|site| link.strip_prefix(site.as_str()).is_some_and(is_within))
    }

    pub(in crate::rules::policy) fn find(&self, evaluation: &Evaluation, mode: MatchMode) -> Option<String> {
        let (input, path) = (&evaluation.rendered.input, &self.path.written);
        let answer = input.tool.zip(input.arguments).and_then(|(tool, arguments)| {
            let asked = self.asked(tool, arguments, evaluation.anchored);
            let nothing = KnownValues::default();
            let are_trusted = |values: &[String]| {
                values.iter().all(|value| self.trusts(value, input.known_values().unwrap_or(&nothing)))
            };
            if !are_trusted(&asked.at_path) {
                return input.known_values().map(|_| false);
            }
            (asked.doubt.is_none() && are_trusted(&asked.elsewhere)).then_some(true)
        });
        match answer {
            Some(true) if self.links => Some(format!("{path} has no untrusted link")),
            Some(true) => Some(format!("{path} has no untrusted {}", self.kinds[0])),
            Some(false) => evaluation.fails_since(format!("{path} is not trusted")),
            None => evaluation.in_doubt(mode, format!("{path} is not known to be trusted")),
        }
    }
}

fn links_among(value: &Value) -> impl Iterator<Item = String> {
    scalars(value).into_iter().filter_map(Value::as_str).flat_map(links_in)
}

/// The addresses in those arguments that hold little else: one address, a list of them, or `Name <address>`.
fn addresses_among(arguments: &Value) -> impl Iterator<Item = String> {
    let texts = scalars(arguments).into_iter().filter_map(Value::as_str);
    let parts = texts.filter(|text| !text.trim().contains('\n')).flat_map(|text| text.split([',', ';']));
    let addresses =
        parts.map(|part| part.rsplit_once('<').map_or(part, |(_, address)| bare(address.trim())).trim());
    addresses.filter(|address| shapes::is_address(address)).map(str::to_owned)
}
