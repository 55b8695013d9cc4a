//! Values that YAML writes on the lines below their name.

use super::separators::{Place, Separator};
use crate::rules::redact::cursor::Cursor;
use crate::rules::redact::fields::{self, Field};
use crate::rules::redact::literal::{self, Values};
use crate::rules::redact::looks::SecretLikeness;
use crate::rules::redact::{Kind, Span, text};

/// The lines of a block (`password: |`), the items of a list, the values of a map, or a value on the next line.
/// `indent` is the width of what stands before the name.
pub(super) fn block(indent: usize, mut cursor: Cursor) -> Option<Vec<Place>> {
    let is_scalar = cursor.eat_any(&["|", ">"]).is_some();
    cursor.eat_while(|b| is_scalar && b"+-123456789".contains(&b));
    if !cursor.ends_line() {
        return None;
    }
    let mut places = Vec::new();
    let mut lines = cursor.rest().split_inclusive('\n');
    let mut start = cursor.at + lines.next()?.len();
    for line in lines {
        // What a diff or `cat -n` puts before each line is as wide as before the name.
        let Some(own) = line.get(indent..).filter(|own| own.starts_with([' ', '\t', '-'])) else {
            break;
        };
        let value = own.trim_start().trim_start_matches("- ");
        let value = value.split_once(": ").filter(|_| !is_scalar).map_or(value, |(_, value)| value);
        let word = value.trim_end();
        if word.is_empty() || word.ends_with(':') || word.contains(' ') {
            break;
        }
        let separator = if is_scalar { Separator::Setter } else { Separator::Prose };
        places.push(Place { start: start + line.len() - value.len(), separator, may_run: true });
        start += line.len();
    }
    (is_scalar || !places.is_empty()).then_some(places)
}

/// Every line of a block under a secret's name. This is only for text that is known to be no script,
/// since a shell would run the line after `password: |`.
pub(in crate::rules::redact) fn find_in_yaml_blocks(yaml: &str) -> Vec<Span> {
    let (mut spans, mut end) = (Vec::new(), 0);
    // The depth of the name whose value is being read, and whether that value is a secret.
    let mut open: Option<(usize, bool)> = None;
    for line in yaml.split_inclusive('\n') {
        end += line.len();
        let line = text::without_line_number(line.trim_start_matches('\u{feff}'));
        let content = line.trim();
        match open {
            _ if content.is_empty() => {}
            // A name inside another value, such as a script under `run: |`, opens no block.
            Some((depth, is_secret)) if line.len() - line.trim_start().len() > depth => {
                let start = end - line.trim_start().len();
                if is_secret
                    && !literal::is_code(content)
                    && SecretLikeness::of(content) > SecretLikeness::Placeholder
                {
                    spans.push(Span { at: start..start + content.len(), kind: Kind::Named });
                }
            }
            _ if content.ends_with(':') || content.starts_with('#') => open = None,
            _ => {
                let entry = line.trim_start().trim_start_matches("- ");
                open =
                    Some(match entry.split_once(": ").filter(|(name, _)| !name.contains([' ', '"', '\''])) {
                        Some((name, value)) => {
                            let is_secret =
                                fields::classify(name) == Field::Secret && !fields::is_vague(name);
                            (line.len() - entry.len(), is_secret && value.starts_with(['|', '>']))
                        }
                        None => (line.len() - line.trim_start().len(), false),
                    });
            }
        }
    }
    spans
}

/// Every value under `data` or `stringData` in a Kubernetes `Secret` is one, whatever its name.
pub(in crate::rules::redact) fn find_in_kubernetes_secrets(values: &Values, spans: &mut Vec<Span>) {
    let mut start = 0;
    for document in values.text.split_inclusive("\n---") {
        let is_secret = |kind: &str| {
            document
                .match_indices(kind)
                .any(|(at, _)| !document[at + kind.len()..].starts_with(char::is_alphabetic))
        };
        if is_secret("kind: Secret") || is_secret("\"kind\": \"Secret") {
            mask_data(values, start, document, spans);
        }
        start += document.len();
    }
}

fn mask_data(values: &Values, mut start: usize, document: &str, spans: &mut Vec<Span>) {
    let mut data_depth = None;
    for line in document.split_inclusive('\n') {
        let entry = line.trim_start();
        let depth = line.len() - entry.len();
        if let Some((key, value)) = entry.split_once(':') {
            if data_depth.is_none_or(|data_depth| depth <= data_depth) {
                data_depth = matches!(key.trim_matches('"'), "data" | "stringData").then_some(depth);
            } else if !key.contains(' ')
                && let Some((at, _)) = values.at(start + line.len() - value.trim_start_matches(' ').len())
                && SecretLikeness::of(&values.text[at.clone()]) > SecretLikeness::Placeholder
                && !literal::is_code(value)
            {
                values.mask(at, spans);
            }
        }
        start += line.len();
    }
}
