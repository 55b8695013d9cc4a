//! Reads one word into its parts: text, quoted text, and expansions.

use std::rc::Rc;

use super::{Operation, Part, Reader, Role, Unparsed, Word};
use crate::rules::shell::placeholders::is_placeholder;

/// Where the parts stand, which decides what ends them and which quotes count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Word,
    DoubleQuotes,
    Document,
    /// After `((`.
    Arithmetic,
    /// After the `[` of an array's index.
    Index,
    /// After the operator in `${…}`; whether that stands in double quotes.
    Operand(bool),
}

impl Context {
    fn is_quoted(self) -> bool {
        !matches!(self, Self::Word | Self::Operand(false))
    }
}

fn push(parts: &mut Vec<Part>, text: &str, quoted: bool) {
    match (parts.last_mut(), quoted) {
        (Some(Part::Quoted(last)), true) | (Some(Part::Unquoted(last)), false) => last.push_str(text),
        (_, true) => parts.push(Part::Quoted(text.into())),
        (_, false) => parts.push(Part::Unquoted(text.into())),
    }
}

impl Reader {
    pub(super) fn word(&mut self) -> Result<Word, Unparsed> {
        let start = self.at;
        let mut word = Word { parts: self.parts(Context::Word)?, at: start..self.at, role: Role::Plain };
        if word.parts.is_empty() {
            return self.fail("a word is missing");
        }
        if word.parts.len() == 1
            && word.assignment().is_some_and(|(_, _, value)| value.is_empty())
            && self.eat("(")
        {
            self.needs_bash = true;
            word.parts.push(Part::Array(self.nested(Self::array)?));
            word.at.end = self.at;
            if !self.parts(Context::Word)?.is_empty() {
                return self.fail("text follows an array");
            }
        }
        Ok(word)
    }

    fn array(&mut self) -> Result<Vec<Word>, Unparsed> {
        let mut items = Vec::new();
        loop {
            self.skip_blanks();
            if self.eat(")") {
                return Ok(items);
            } else if self.peek() == Some(b'[') {
                return self.fail("an array's index can run commands");
            } else if !self.eat("\n") {
                items.push(self.word()?);
            }
        }
    }

    /// Reads up to and including whatever closes the context.
    pub(super) fn parts(&mut self, context: Context) -> Result<Vec<Part>, Unparsed> {
        let (mut parts, mut parentheses) = (Vec::new(), 0usize);
        let quoted = context.is_quoted();
        loop {
            let Some(byte) = self.peek() else {
                return if matches!(context, Context::Word | Context::Document) {
                    Ok(parts)
                } else {
                    self.fail("a quote or bracket is never closed")
                };
            };
            match (byte, context) {
                (b'<' | b'>', Context::Word | Context::Operand(_))
                    if self.eat_any(&["<(", ">("]).is_some() =>
                {
                    self.needs_bash = true;
                    parts.push(Part::Process(Rc::new(self.nested(|reader| reader.script(true))?)));
                }
                (b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')', Context::Word) => {
                    return Ok(parts);
                }
                (b'"', Context::DoubleQuotes) | (b'}', Context::Operand(_)) | (b']', Context::Index) => {
                    self.at += 1;
                    return Ok(parts);
                }
                (b')', Context::Arithmetic) if parentheses == 0 => {
                    return if self.eat("))") {
                        Ok(parts)
                    } else {
                        self.fail("`((` starts neither plain arithmetic nor a spaced subshell")
                    };
                }
                (b'\'' | b'"' | b'\\' | b'[' | b'#', Context::Arithmetic | Context::Index) => {
                    return self.fail("arithmetic with quotes or an index can run commands");
                }
                (b'\\', _) => self.escape(context, &mut parts),
                (b'\'', Context::Word | Context::Operand(_)) => self.single_quotes(quoted, &mut parts)?,
                (b'"', Context::Word | Context::Operand(_)) => {
                    self.at += 1;
                    push(&mut parts, "", true);
                    parts.extend(self.nested(|reader| reader.parts(Context::DoubleQuotes))?);
                }
                (b'`', _) => parts.push(self.backticks(context)?),
                (b'$', _) => self.dollar(context, &mut parts)?,
                _ => {
                    parentheses =
                        (parentheses + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
                    let rest = self.rest();
                    let first = rest.ceil_char_boundary(1);
                    let run = first
                        + rest[first..]
                            .bytes()
                            .take_while(|b| !b" \t\n;&|<>()\"'`$\\[]}#".contains(b))
                            .count();
                    push(&mut parts, &rest[..run], quoted);
                    self.at += run;
                }
            }
        }
    }

    fn escape(&mut self, context: Context, parts: &mut Vec<Part>) {
        self.at += 1;
        let escapable = match context {
            Context::DoubleQuotes => "$`\\\"",
            Context::Document => "$`\\",
            _ => "",
        };
        let escapes = self.rest().starts_with(|c| escapable.is_empty() || escapable.contains(c));
        let escaped = if escapes { self.take_char() } else { None };
        push(parts, escaped.unwrap_or('\\').encode_utf8(&mut [0; 4]), true);
    }

    fn single_quotes(&mut self, in_double_quotes: bool, parts: &mut Vec<Part>) -> Result<(), Unparsed> {
        let Some((inside, _)) = self.rest()[1..].split_once('\'') else {
            return self.fail("a quote is never closed");
        };
        // In "${x:-'…'}" they hide a brace, yet do not stop a substitution.
        if in_double_quotes && inside.contains(['$', '`', '"', '}', '\\']) {
            return self.fail("single quotes inside \"${…}\" are read in more than one way");
        }
        push(parts, &if in_double_quotes { format!("'{inside}'") } else { inside.to_owned() }, true);
        self.at += inside.len() + 2;
        Ok(())
    }

    fn backticks(&mut self, context: Context) -> Result<Part, Unparsed> {
        self.at += 1;
        let mut inside = String::new();
        loop {
            self.peek();
            match self.take_char() {
                None => return self.fail("a backtick is never closed"),
                Some('`') => break,
                Some('\\') => match self.take_char() {
                    Some('"') if context != Context::Word => {
                        return self.fail("an escaped quote between backticks is read in more than one way");
                    }
                    Some(escaped @ ('$' | '`' | '\\')) => inside.push(escaped),
                    other => inside.extend(std::iter::once('\\').chain(other)),
                },
                Some(other) => inside.push(other),
            }
        }
        Ok(Part::Substitution {
            script: Rc::new(self.read_apart(&inside, |reader| reader.script(false))?),
            quoted: context.is_quoted(),
        })
    }

    fn dollar(&mut self, context: Context, parts: &mut Vec<Part>) -> Result<(), Unparsed> {
        self.at += 1;
        let quoted = context.is_quoted();
        match self.peek() {
            Some(b'(') if self.eat("((") => {
                parts.push(Part::Arithmetic(self.nested(|reader| reader.parts(Context::Arithmetic))?))
            }
            Some(b'(') => {
                self.at += 1;
                parts.push(Part::Substitution {
                    script: Rc::new(self.nested(|reader| reader.script(true))?),
                    quoted,
                });
            }
            Some(b'{') => parts.push(self.nested(|reader| reader.braced(quoted))?),
            Some(b'[') => return self.fail("`$[…]` is not analysed; write `$((…))`"),
            Some(b'\'' | b'"') if context == Context::Operand(true) => {
                return self.fail("`$'…'` inside \"${…}\" is read in more than one way");
            }
            Some(b'\'') if !quoted => push(parts, &self.escaped_string()?, true),
            Some(b'"') if !quoted => self.needs_bash = true,
            _ => match self.name(false) {
                name if name.is_empty() => push(parts, "$", quoted),
                name => parts.push(Part::Variable { name, operation: None, quoted }),
            },
        }
        Ok(())
    }

    fn name(&mut self, braced: bool) -> String {
        let mut name = String::new();
        while let Some(byte) = self.peek() {
            let is_special =
                name.is_empty() && (b"@*#?-$!".contains(&byte) || (byte.is_ascii_digit() && !braced));
            if !(is_special || byte.is_ascii_alphanumeric() || byte == b'_') {
                break;
            }
            name.push(byte.into());
            self.at += 1;
            if is_special {
                break;
            }
        }
        name
    }

    fn braced(&mut self, quoted: bool) -> Result<Part, Unparsed> {
        self.at += 1;
        let mut operation =
            Operation { length: !self.rest().starts_with("#}") && self.eat("#"), ..Operation::default() };
        let name = self.name(true);
        if name.is_empty() || (matches!(name.as_str(), "!" | "$") && self.peek() != Some(b'}')) {
            return self.fail("this form of `${…}` can run commands");
        }
        if self.eat("[") {
            operation.index = Some(self.parts(Context::Index)?);
        }
        if !self.eat("}") {
            let operators =
                [":-", ":=", ":?", ":+", "-", "=", "?", "+", "##", "#", "%%", "%", "/", "^", ",", ":"];
            let Some(operator) = self.eat_any(&operators) else {
                return self.fail("this form of `${…}` can run commands");
            };
            operation.operator = operator;
            operation.operand = self.parts(Context::Operand(quoted))?;
        }
        Ok(Part::Variable { name, operation: Some(Box::new(operation)), quoted })
    }

    /// `$'…'`
    fn escaped_string(&mut self) -> Result<String, Unparsed> {
        self.needs_bash = true;
        self.at += 1;
        let mut text = String::new();
        loop {
            let decoded = match self.take_char() {
                None => return self.fail("a quote is never closed"),
                Some('\'') => return Ok(text),
                Some('\\') => self.string_escape(),
                plain => plain,
            };
            match decoded.filter(|c| !is_placeholder(*c)) {
                Some(c) => text.push(c),
                None => return self.fail("this escape in `$'…'` is not analysed"),
            }
        }
    }

    fn string_escape(&mut self) -> Option<char> {
        let (radix, most, highest) = match self.rest().chars().next()? {
            '0'..='7' => (8, 3, 0x7f),
            _ => match self.take_char()? {
                'x' => (16, 2, 0x7f),
                'u' => (16, 4, u32::MAX),
                'U' => (16, 8, u32::MAX),
                letter => {
                    return "abeEfnrtv\\'\"?"
                        .find(letter)
                        .map(|at| b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[at].into());
                }
            },
        };
        let digits = self.rest().chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code = u32::from_str_radix(&self.rest()[..digits], radix).ok().filter(|code| *code <= highest)?;
        self.at += digits;
        char::from_u32(code)
    }
}
