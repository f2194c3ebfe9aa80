//! Parsing a POSIX shell command, with the place of each part, so that it can be edited in place.

use std::ops::Range;

pub type Span = Range<usize>;

/// Deeper nesting is not parsed, so that no command can overflow the stack.
const DEEPEST: usize = 64;
const CLOSING_WORDS: [&str; 8] = ["then", "else", "elif", "fi", "do", "done", "esac", "}"];
/// Longer operators come first, so that `>>` is not read as `>`.
const REDIRECTS: [&str; 12] = [
    "<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">",
];

/// Pipelines that are joined by `&&` and `||`.
pub struct Statement {
    pub end: usize,
    pub pipelines: Vec<Pipeline>,
    pub is_background: bool,
}

pub struct Pipeline {
    /// It comes after `||`.
    pub is_fallback: bool,
    pub is_negated: bool,
    pub stages: Vec<Command>,
}

#[derive(Default)]
pub struct Command {
    pub span: Span,
    /// Of a compound command, those in the head of a `for` or a `case`.
    pub words: Vec<Word>,
    /// Empty for a simple command.
    pub blocks: Vec<Block>,
    pub redirects: Vec<Redirection>,
}

pub struct Block {
    pub kind: BlockKind,
    pub statements: Vec<Statement>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    Plain,
    Condition,
    Loop,
    Subshell,
    Function,
}

#[derive(Default)]
pub struct Word {
    pub span: Span,
    /// Without its quotes. Expansions stand as they were written.
    pub text: String,
    /// What it expands, such as `$HOME` or `$(date)`.
    pub expansions: Vec<String>,
}

pub struct Redirection {
    pub start: usize,
    pub descriptor: Option<u32>,
    pub operator: &'static str,
    pub target: String,
}

/// `None` for a syntax error, and for the rarer extensions of bash.
pub fn parse(source: &str) -> Option<Vec<Statement>> {
    let mut parser = Parser {
        source,
        ..Parser::default()
    };
    let statements = parser.statements()?;
    parser.rest().is_empty().then_some(statements)
}

#[derive(Default)]
struct Parser<'a> {
    source: &'a str,
    at: usize,
    depth: usize,
    /// The end marks of the here-documents that begin on the next line.
    here_documents: Vec<String>,
}

fn ends_word(character: char) -> bool {
    " \t\n;&|()<>".contains(character)
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest().chars().next()?;
        self.at += character.len_utf8();
        Some(character)
    }

    fn line(&mut self) -> &'a str {
        let line = self.rest().split('\n').next().unwrap_or_default();
        self.at += line.len();
        line
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.rest().as_bytes() {
                [b' ' | b'\t', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.at += 2,
                [b'#', ..] => drop(self.line()),
                _ => return,
            }
        }
    }

    fn skip_lines(&mut self) {
        while self.take("\n") {
            for mark in std::mem::take(&mut self.here_documents) {
                while self.line().trim_start_matches('\t') != mark && self.next().is_some() {}
                self.next();
            }
        }
    }

    fn take(&mut self, operator: &str) -> bool {
        self.skip_blanks();
        let is_there = self.rest().starts_with(operator);
        if is_there {
            self.at += operator.len();
        }
        is_there
    }

    /// The next word as it is written, if it is a plain one.
    fn keyword(&mut self) -> &'a str {
        self.skip_blanks();
        self.rest().split(ends_word).next().unwrap_or_default()
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.keyword() == keyword && self.take(keyword)
    }

    fn statements(&mut self) -> Option<Vec<Statement>> {
        self.depth += 1;
        let mut statements = Vec::new();
        while self.depth < DEEPEST {
            self.skip_lines();
            let rest = self.rest();
            let is_over = rest.is_empty() || rest.starts_with(')') || rest.starts_with(";;");
            if is_over || CLOSING_WORDS.contains(&self.keyword()) {
                self.depth -= 1;
                return Some(statements);
            }
            let mut statement = self.statement()?;
            statement.is_background = self.take("&");
            if !self.rest().starts_with(";;") {
                self.take(";");
            }
            statements.push(statement);
        }
        None
    }

    fn statement(&mut self) -> Option<Statement> {
        let mut pipelines = Vec::new();
        let mut is_fallback = false;
        loop {
            let is_negated = self.take_keyword("!");
            let mut stages = vec![self.command()?];
            self.skip_blanks();
            while !self.rest().starts_with("||") && self.take("|") {
                self.skip_lines();
                stages.push(self.command()?);
                self.skip_blanks();
            }
            let end = stages.last()?.span.end;
            pipelines.push(Pipeline {
                is_fallback,
                is_negated,
                stages,
            });
            is_fallback = self.take("||");
            if !is_fallback && !self.take("&&") {
                return Some(Statement {
                    end,
                    pipelines,
                    is_background: false,
                });
            }
            self.skip_lines();
        }
    }

    fn command(&mut self) -> Option<Command> {
        self.skip_blanks();
        let start = self.at;
        let mut command = Command::default();
        self.compound(&mut command)?;
        loop {
            command.span = start..self.at;
            if let Some(operator) = self.redirect_operator() {
                command.redirects.push(self.redirect(operator)?);
            } else if !command.blocks.is_empty() {
                break;
            } else if command.words.len() == 1 && self.take("(") {
                self.take(")").then_some(())?;
                self.skip_lines();
                self.compound(&mut command)?;
                command.blocks.first_mut()?.kind = BlockKind::Function;
            } else if self.take_keyword("[[") {
                command.words.push(self.bash_test()?);
            } else if self.is_at_word() {
                command.words.push(self.word()?);
            } else {
                break;
            }
        }
        (!command.span.is_empty()).then_some(command)
    }

    /// Leaves `command` as it is if a simple command follows.
    fn compound(&mut self, command: &mut Command) -> Option<()> {
        let blocks = &mut command.blocks;
        if self.take("(") {
            blocks.push(self.block(BlockKind::Subshell, ")")?);
        } else if self.take_keyword("{") {
            blocks.push(self.block(BlockKind::Plain, "}")?);
        } else if self.take_keyword("while") || self.take_keyword("until") {
            blocks.push(self.block(BlockKind::Condition, "do")?);
            blocks.push(self.block(BlockKind::Loop, "done")?);
        } else if self.take_keyword("for") {
            while self.is_at_word() && self.keyword() != "do" {
                command.words.push(self.word()?);
            }
            self.take(";");
            self.skip_lines();
            self.take_keyword("do").then_some(())?;
            blocks.push(self.block(BlockKind::Loop, "done")?);
        } else if self.keyword() == "if" {
            while self.take_keyword("if") || self.take_keyword("elif") {
                blocks.push(self.block(BlockKind::Condition, "then")?);
                blocks.push(self.block(BlockKind::Plain, "")?);
            }
            if self.take_keyword("else") {
                blocks.push(self.block(BlockKind::Plain, "")?);
            }
            self.take_keyword("fi").then_some(())?;
        } else if self.take_keyword("case") {
            command.words.push(self.word()?);
            self.skip_lines();
            self.take_keyword("in").then_some(())?;
            self.skip_lines();
            while !self.take_keyword("esac") {
                self.take("(");
                self.word()?;
                while self.take("|") {
                    self.word()?;
                }
                self.take(")").then_some(())?;
                blocks.push(self.block(BlockKind::Plain, "")?);
                self.take(";;");
                self.skip_lines();
            }
        }
        Some(())
    }

    fn block(&mut self, kind: BlockKind, closing: &str) -> Option<Block> {
        let statements = self.statements()?;
        self.take(closing).then_some(Block { kind, statements })
    }

    /// The operator of the redirection that comes next, if one does. `<(` starts a word.
    fn redirect_operator(&mut self) -> Option<&'static str> {
        self.skip_blanks();
        let after = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
        let operator = REDIRECTS.into_iter().find(|it| after.starts_with(it))?;
        (!after[1..].starts_with('(')).then_some(operator)
    }

    fn redirect(&mut self, operator: &'static str) -> Option<Redirection> {
        let start = self.at;
        let (descriptor, _) = self.rest().split_once(operator)?;
        self.at += descriptor.len() + operator.len();
        let target = self.word()?;
        if matches!(operator, "<<" | "<<-") {
            self.here_documents.push(target.text.clone());
        }
        Some(Redirection {
            start,
            descriptor: descriptor.parse().ok(),
            operator,
            target: target.text,
        })
    }

    fn is_at_word(&mut self) -> bool {
        self.skip_blanks();
        let rest = self.rest();
        rest.starts_with(|first| !ends_word(first))
            || rest.starts_with("<(")
            || rest.starts_with(">(")
    }

    /// All up to `]]` as one word, since operators mean other things there.
    fn bash_test(&mut self) -> Option<Word> {
        let mut test = Word {
            text: "[[".into(),
            span: self.at..self.at,
            ..Word::default()
        };
        while !self.take_keyword("]]") {
            if self.is_at_word() {
                test.expansions.extend(self.word()?.expansions);
            } else {
                self.next()?;
            }
        }
        test.span.end = self.at;
        Some(test)
    }

    fn word(&mut self) -> Option<Word> {
        self.is_at_word().then_some(())?;
        let start = self.at;
        let mut word = Word::default();
        let mut is_quoted = false;
        while let Some(character) = self.rest().chars().next() {
            let is_process = self.at == start && "<>".contains(character);
            if ends_word(character) && !is_quoted && !is_process {
                break;
            }
            let from = self.at;
            self.next();
            match character {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    let (inside, _) = self.rest().split_once('\'')?;
                    word.text += inside;
                    self.at += inside.len() + 1;
                }
                '\\' => match self.next() {
                    Some('\n') | None => {}
                    Some(next) if is_quoted && !"$`\"\\".contains(next) => {
                        word.text.extend(['\\', next]);
                    }
                    Some(next) => word.text.push(next),
                },
                _ if is_process || "$`".contains(character) => {
                    self.expansion(character)?;
                    let written = &self.source[from..self.at];
                    word.text += written;
                    word.expansions.push(written.to_owned());
                }
                _ => word.text.push(character),
            }
        }
        word.span = start..self.at;
        (!is_quoted).then_some(word)
    }

    /// Goes past the expansion that began with `first`.
    fn expansion(&mut self, first: char) -> Option<()> {
        match (first, self.rest().as_bytes()) {
            ('`', _) => loop {
                match self.next()? {
                    '`' => return Some(()),
                    '\\' => drop(self.next()),
                    _ => {}
                }
            },
            (_, [b'(', b'(', ..]) => self.balanced('(', ')'),
            (_, [b'{', ..]) => self.balanced('{', '}'),
            (_, [b'(', ..]) => {
                self.at += 1;
                self.block(BlockKind::Subshell, ")").map(drop)
            }
            (_, [b'?' | b'#' | b'$' | b'!' | b'@' | b'*', ..]) => self.next().map(drop),
            (_, rest) => {
                let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
                self.at += rest.iter().take_while(is_in_name).count();
                Some(())
            }
        }
    }

    fn balanced(&mut self, opening: char, closing: char) -> Option<()> {
        let mut depth = 0;
        loop {
            match self.next()? {
                found if found == opening => depth += 1,
                found if found == closing && depth == 1 => return Some(()),
                found if found == closing => depth -= 1,
                _ => {}
            }
        }
    }
}
