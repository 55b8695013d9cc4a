//! Splits a script into operators, reserved words and other words, and checks their nesting.

use brush_parser::{ParserOptions, SourceSpan, Token};

use super::words::Context;
use super::{DEEPEST, DEEPEST_CASE, Part, Reader, Redirect, Role, Script, Unparsed, Word};

/// What the next word can be. A word is reserved only where bash takes it so.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    Command,
    /// After `|`, where `time` is a program.
    PipedCommand,
    /// After `time`, which may have options.
    TimedCommand,
    Argument,
    FunctionName,
    LoopName,
    LoopIn,
    CaseWord,
    CaseIn,
    FirstPattern,
    Pattern,
}

struct Document {
    word: usize,
    end: String,
    quoted: bool,
    strip_tabs: bool,
}

struct Tokens {
    list: Vec<Token>,
    words: Vec<Word>,
    /// What must close each construct that is open.
    closers: Vec<&'static str>,
    documents: Vec<Document>,
    expect: Expect,
    nowhere: SourceSpan,
}

impl Tokens {
    fn operator(&mut self, text: &str) {
        self.list.push(Token::Operator(text.into(), self.nowhere.clone()));
    }

    fn reserved(&mut self, text: &str) {
        self.list.push(Token::Word(text.into(), self.nowhere.clone()));
    }

    fn word(&mut self, word: Word) {
        self.list.push(Token::Word(format!("w{}", self.words.len()), self.nowhere.clone()));
        self.words.push(word);
    }

    fn at_command(&self) -> bool {
        matches!(self.expect, Expect::Command | Expect::PipedCommand | Expect::TimedCommand)
    }

    fn in_pattern(&self) -> bool {
        matches!(self.expect, Expect::FirstPattern | Expect::Pattern)
    }
}

impl Reader {
    /// Reads to the end of the text, or `in_parentheses` to the `)` that closes a substitution.
    pub(super) fn script(&mut self, in_parentheses: bool) -> Result<Script, Unparsed> {
        let (start, documents_before) = (self.at, self.documents_read);
        let mut tokens = Tokens {
            list: Vec::new(),
            words: Vec::new(),
            closers: Vec::new(),
            documents: Vec::new(),
            expect: Expect::Command,
            nowhere: SourceSpan::default(),
        };
        loop {
            self.skip_blanks();
            match self.peek() {
                None if in_parentheses => return self.fail("a `(` is never closed"),
                None => break,
                Some(b')') if in_parentheses && tokens.closers.is_empty() => {
                    self.at += 1;
                    break;
                }
                Some(_) => self.token(&mut tokens, in_parentheses)?,
            }
        }
        if !tokens.documents.is_empty() {
            return self.fail("a here-document never ends");
        }
        if !tokens.closers.is_empty() {
            return self.fail("a block is never closed");
        }
        let program = brush_parser::parse_tokens(&tokens.list, &ParserOptions::default())
            .map_err(|_| Unparsed::Unreadable("it is not valid bash", start))?;
        // Bash 5.2 writes a substitution out and reads it again, and loses separators that follow a here-document.
        let commands = || {
            program
                .complete_commands
                .iter()
                .flat_map(|list| &list.0)
                .flat_map(|item| &item.0)
                .flat_map(|(_, pipeline)| &pipeline.seq)
        };
        let is_one_chain = program.complete_commands.iter().map(|list| list.0.len()).sum::<usize>() == 1;
        if in_parentheses
            && self.documents_read > documents_before
            && !(is_one_chain
                && commands().all(|command| matches!(command, brush_parser::ast::Command::Simple(_))))
        {
            return self.fail("bash can misread several commands with a here-document inside `$(…)`");
        }
        Ok(Script { program, text: self.text.clone(), words: tokens.words, needs_bash: self.needs_bash })
    }

    /// Skips a comment too, but not the newline that ends it.
    pub(super) fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t')) {
            self.at += 1;
        }
        if self.peek() == Some(b'#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn token(&mut self, tokens: &mut Tokens, in_parentheses: bool) -> Result<(), Unparsed> {
        let start = self.at;
        match self.peek() {
            Some(b'\n') => return self.newline(tokens, in_parentheses),
            Some(b'(' | b')') => return self.parenthesis(tokens),
            Some(b'0'..=b'9' | b'<' | b'>' | b'&') if self.redirection(tokens)? => return Ok(()),
            Some(b';' | b'&' | b'|') => {
                let operator =
                    self.eat_any(&[";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|"]).unwrap_or_default();
                tokens.operator(if operator == "|&" { "|" } else { operator });
                tokens.expect = match operator {
                    ";;&" | ";;" | ";&" => Expect::FirstPattern,
                    "|" if tokens.in_pattern() => Expect::Pattern,
                    "|" | "|&" => Expect::PipedCommand,
                    _ => Expect::Command,
                };
                if operator == "|&" {
                    // As bash defines it: `2>&1 |`.
                    let pipe = tokens.list.pop();
                    tokens.operator("<");
                    tokens.word(Word {
                        parts: vec![Part::Unquoted("1".into())],
                        at: start..start,
                        role: Role::Redirect(2, Redirect::Duplicate),
                    });
                    tokens.list.extend(pipe);
                }
                return Ok(());
            }
            _ => {}
        }
        let word = self.word()?;
        if !tokens.documents.is_empty()
            && self.text[start..self.at].contains('\n')
            && word.parts.iter().any(|part| !matches!(part, Part::Unquoted(_) | Part::Quoted(_)))
        {
            return self.fail("a substitution spans lines while a here-document is open");
        }
        if word.unquoted_text().is_some_and(|text| text.starts_with('{') && text.ends_with('}'))
            && matches!(self.peek(), Some(b'<' | b'>'))
        {
            return self.fail("a redirection stores its descriptor in a variable");
        }
        self.place(word, tokens)
    }

    fn place(&mut self, word: Word, tokens: &mut Tokens) -> Result<(), Unparsed> {
        use Expect::*;
        let text = word.unquoted_text().unwrap_or_default();
        let next = match (tokens.expect, text) {
            (TimedCommand, "-p" | "--") => return Ok(()),
            (Command | TimedCommand, "time") => {
                tokens.expect = TimedCommand;
                return Ok(());
            }
            (LoopIn, "in") => Argument,
            (LoopIn, "do") => Command,
            (CaseIn, "in") => FirstPattern,
            (FirstPattern, "esac") => return self.close("esac", tokens),
            (_, "esac" | "fi" | "done" | "}") if tokens.at_command() => return self.close(text, tokens),
            (_, "then" | "else" | "elif" | "do" | "!") if tokens.at_command() => Command,
            (_, "function") if tokens.at_command() => FunctionName,
            (_, "{") if tokens.at_command() => self.open("}", Command, tokens)?,
            (_, "if") if tokens.at_command() => self.open("fi", Command, tokens)?,
            (_, "while" | "until") if tokens.at_command() => self.open("done", Command, tokens)?,
            (_, "for") if tokens.at_command() => self.open("done", LoopName, tokens)?,
            (_, "case") if tokens.at_command() => {
                // In braces, or the grammar would try `esac )` as a pattern, at exponential cost.
                tokens.reserved("{");
                self.open("esac", CaseWord, tokens)?
            }
            (_, "[[") if tokens.at_command() => return self.test(word, tokens),
            (_, "coproc" | "select") if tokens.at_command() => {
                return self.fail("`coproc` and `select` are not analysed");
            }
            (expect, _) => {
                tokens.word(word);
                tokens.expect = match expect {
                    FunctionName => Command,
                    LoopName => LoopIn,
                    CaseWord => CaseIn,
                    FirstPattern | Pattern => Pattern,
                    _ => Argument,
                };
                return Ok(());
            }
        };
        self.needs_bash |= text == "function";
        tokens.reserved(text);
        tokens.expect = next;
        Ok(())
    }

    fn open(&mut self, closer: &'static str, next: Expect, tokens: &mut Tokens) -> Result<Expect, Unparsed> {
        tokens.closers.push(closer);
        self.depth += 1;
        let too_deep = self.depth > DEEPEST
            || tokens.closers.iter().filter(|open| **open == "esac").count() > DEEPEST_CASE;
        if too_deep { Err(Unparsed::TooDeep) } else { Ok(next) }
    }

    fn close(&mut self, closer: &str, tokens: &mut Tokens) -> Result<(), Unparsed> {
        if tokens.closers.pop() != Some(closer) {
            return self.fail("a block is closed that was not opened");
        }
        self.depth -= 1;
        tokens.expect = Expect::Command;
        if closer == ")" {
            tokens.operator(closer)
        } else {
            tokens.reserved(closer)
        }
        if closer == "esac" {
            tokens.operator("\n");
            tokens.reserved("}");
        }
        Ok(())
    }

    fn parenthesis(&mut self, tokens: &mut Tokens) -> Result<(), Unparsed> {
        let start = self.at;
        if self.eat(")") {
            if !tokens.in_pattern() {
                return self.close(")", tokens);
            }
            tokens.operator(")");
            tokens.expect = Expect::Command;
        } else if (tokens.at_command() || tokens.expect == Expect::LoopName) && self.eat("((") {
            self.needs_bash = true;
            let word = Word {
                parts: self.nested(|reader| reader.parts(Context::Arithmetic))?,
                at: start..self.at,
                role: Role::Arithmetic,
            };
            tokens.expect = if tokens.expect == Expect::LoopName { Expect::LoopIn } else { Expect::Argument };
            tokens.word(word);
        } else {
            self.at += 1;
            tokens.operator("(");
            self.skip_blanks();
            if tokens.in_pattern() {
                tokens.expect = Expect::Pattern;
            } else if self.eat(")") {
                tokens.operator(")");
                tokens.expect = Expect::Command;
            } else {
                // The newline keeps the grammar from reading `( (` as arithmetic.
                tokens.operator("\n");
                tokens.expect = self.open(")", Expect::Command, tokens)?;
            }
        }
        Ok(())
    }

    /// `[[ … ]]` becomes a command with the test's words as its arguments.
    fn test(&mut self, start: Word, tokens: &mut Tokens) -> Result<(), Unparsed> {
        self.needs_bash = true;
        tokens.word(Word { role: Role::Test, ..start });
        tokens.expect = Expect::Argument;
        loop {
            while matches!(self.peek(), Some(b' ' | b'\t')) {
                self.at += 1;
            }
            match self.peek() {
                // In a pattern these are text, and elsewhere they are not.
                None | Some(b';' | b'#' | b'\n') => {
                    return self.fail("a `[[` test is not closed on its line");
                }
                Some(b'<' | b'>') if self.rest()[1..].starts_with(['(', '\\']) => tokens.word(self.word()?),
                Some(b'(' | b')' | b'|' | b'&' | b'<' | b'>') => self.at += 1,
                Some(_) => {
                    let word = self.word()?;
                    let ends = word.unquoted_text() == Some("]]");
                    tokens.word(word);
                    if ends {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// False, with nothing read, if no redirection starts here.
    fn redirection(&mut self, tokens: &mut Tokens) -> Result<bool, Unparsed> {
        let start = self.at;
        let mut digits = String::new();
        while let Some(digit) = self.peek().filter(|byte| byte.is_ascii_digit() && digits.len() < 10) {
            digits.push(digit.into());
            self.at += 1;
        }
        let operator = self
            .eat_any(&["<(", ">(", "<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"]);
        let Some(operator) = operator
            .filter(|operator| !operator.ends_with('(') && (digits.is_empty() || !operator.starts_with('&')))
        else {
            self.at = start;
            return Ok(false);
        };
        if digits.len() > 4 {
            return self.fail("a descriptor's number is too long");
        }
        self.needs_bash |= operator.starts_with('&') || digits.len() > 1;
        let descriptor = digits.parse().unwrap_or(u32::from(!operator.starts_with('<')));
        let kind = match operator {
            "<<<" | "<<-" | "<<" => Redirect::Text,
            "<&" | ">&" => Redirect::Duplicate,
            "<>" => Redirect::ReadWrite,
            "<" => Redirect::Read,
            _ => Redirect::Write,
        };
        self.skip_blanks();
        let mut target = self.word()?;
        if kind == Redirect::Duplicate
            && matches!(target.parts.first(), Some(Part::Unquoted(text)) if text.starts_with('-'))
            && target.unquoted_text() != Some("-")
        {
            return self.fail("text follows a closed descriptor");
        }
        if matches!(operator, "<<" | "<<-") {
            let mut document = Document {
                word: tokens.words.len(),
                end: String::new(),
                quoted: false,
                strip_tabs: operator == "<<-",
            };
            for part in target.parts.drain(..) {
                document.quoted |= matches!(part, Part::Quoted(_));
                match part {
                    Part::Unquoted(text) | Part::Quoted(text)
                        if !self.text[target.at.clone()].contains('$') =>
                    {
                        document.end += &text
                    }
                    _ => return self.fail("a here-document's delimiter is not plain text"),
                }
            }
            tokens.documents.push(document);
        }
        tokens.operator("<");
        tokens.word(Word { at: start..self.at, role: Role::Redirect(descriptor, kind), ..target });
        tokens.expect = Expect::Argument;
        Ok(true)
    }

    fn newline(&mut self, tokens: &mut Tokens, in_parentheses: bool) -> Result<(), Unparsed> {
        self.at += 1;
        tokens.operator("\n");
        if matches!(tokens.expect, Expect::Argument | Expect::TimedCommand) {
            tokens.expect = Expect::Command;
        }
        for document in std::mem::take(&mut tokens.documents) {
            self.documents_read += 1;
            let body = self.document_body(&document, in_parentheses)?;
            tokens.words[document.word].parts = if document.quoted {
                vec![Part::Quoted(body)]
            } else {
                self.read_apart(&body, |reader| reader.parts(Context::Document))?
            };
        }
        Ok(())
    }

    fn document_body(&mut self, document: &Document, in_parentheses: bool) -> Result<String, Unparsed> {
        let mut body = String::new();
        while !self.rest().is_empty() {
            let mut line = String::new();
            loop {
                let piece = self.rest().split('\n').next().unwrap_or_default();
                let continues = !document.quoted
                    && piece.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
                line += &piece[..piece.len() - usize::from(continues)];
                self.at = self.text.len().min(self.at + piece.len() + 1);
                if !continues {
                    break;
                }
            }
            let text = if document.strip_tabs { line.trim_start_matches('\t') } else { &line };
            if text == document.end || line == document.end {
                return Ok(body);
            }
            // Versions of bash disagree on whether this ends the document.
            if in_parentheses && text.starts_with(&document.end) && text.contains(')') {
                return self.fail("a here-document ends in the middle of a line");
            }
            body.extend([text, "\n"]);
        }
        self.fail("a here-document never ends")
    }
}
