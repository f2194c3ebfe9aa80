//! A source file's syntax tree, in terms that hold for every language with a grammar.

use std::collections::HashMap;
use std::ops::Range;

/// What is nested deeper is one node, so that no walk can overflow the stack.
const DEEPEST: usize = 120;

/// How a language is parsed, and how its code is made wrong.
pub struct Grammar {
    pub(crate) load: fn(path: &str) -> tree_sitter::Language,
    /// The grammar's space-separated names for each kind of node.
    pub(crate) kinds: &'static [(Kind, &'static str)],
    /// The name of the test that this node declares.
    pub(crate) test_name: fn(Node<'_>) -> Option<&str>,
    /// Whether a decorator or attribute keeps its item out of the product.
    pub(crate) is_test_mark: fn(&str) -> bool,
    pub(crate) not: &'static str,
    pub(crate) empty_statement: &'static str,
    /// Another value that a function with this return type could give.
    pub(crate) wrong_value: fn(value: &str, returns: &str) -> Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Comment,
    Text,
    Number,
    /// True, false or null.
    Constant,
    Name,
    /// A keyword or an operator.
    Token,
    Function,
    /// Also a module, or the block of a type's methods.
    Class,
    /// A decorator or an attribute.
    Mark,
    Import,
    Type,
    Block,
    /// An expression that stands alone.
    Statement,
    /// Of a new variable.
    Declaration,
    Assignment,
    Call,
    Binary,
    /// A statement or an expression.
    If,
    /// An arm of a `match` or `switch`.
    Case,
    Loop,
    Return,
    Throw,
    Assert,
    Try,
    Catch,
    /// A list, tuple, set, map or record that is written out.
    Table,
    /// Left out of the tree, where its children take its place.
    Wrapper,
    Other,
}

/// What a node is to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Name,
    Parameters,
    Returns,
    Body,
    Condition,
    Callee,
    Arguments,
    Operator,
    Other,
}

impl Field {
    fn named(name: &str) -> Self {
        match name {
            "name" => Self::Name,
            "parameters" | "parameter" => Self::Parameters,
            "return_type" | "result" => Self::Returns,
            "body" | "consequence" => Self::Body,
            "condition" => Self::Condition,
            "function" | "macro" | "constructor" => Self::Callee,
            "arguments" => Self::Arguments,
            "operator" | "operators" => Self::Operator,
            _ => Self::Other,
        }
    }
}

struct Item {
    kind: Kind,
    field: Field,
    bytes: Range<usize>,
    line: usize,
    parent: Option<usize>,
    previous: Option<usize>,
    /// The index after its last descendant.
    end: usize,
}

/// A parsed file. Brackets and separators are not in its tree, so layout makes no difference to it.
pub(crate) struct Source {
    pub text: String,
    pub grammar: &'static Grammar,
    /// Each node comes before its descendants. The first is the whole file.
    items: Vec<Item>,
}

impl Source {
    /// A file with syntax errors has a tree too.
    pub fn parse(grammar: &'static Grammar, path: &str, text: &str) -> Option<Self> {
        let mut parser = tree_sitter::Parser::new();
        parser.set_language(&(grammar.load)(path)).ok()?;
        let tree = parser.parse(text, None)?;
        let names = grammar.kinds.iter();
        let kinds: HashMap<_, _> = names
            .flat_map(|(kind, names)| names.split_whitespace().map(|name| (name, *kind)))
            .collect();
        let mut source = Self {
            text: text.to_owned(),
            grammar,
            items: Vec::new(),
        };
        source.add(&mut tree.walk(), &kinds, (None, &mut None), Field::Other, 0);
        Some(source)
    }

    /// Adds the cursor's node to `parent`, after `previous`.
    fn add(
        &mut self,
        cursor: &mut tree_sitter::TreeCursor,
        kinds: &HashMap<&str, Kind>,
        (parent, previous): (Option<usize>, &mut Option<usize>),
        field: Field,
        depth: usize,
    ) {
        let node = cursor.node();
        let field = cursor.field_name().map_or(field, Field::named);
        let text = self.text.get(node.byte_range()).unwrap_or_default();
        let kind = match kinds.get(node.kind()) {
            _ if parent.is_none() => Kind::Block,
            _ if text.trim().is_empty() => return,
            _ if !node.is_named() && text.len() == 1 && "()[]{},;:".contains(text) => return,
            _ if !node.is_named() => Kind::Token,
            Some(kind) => *kind,
            None if node.kind().ends_with("identifier") && node.child_count() == 0 => Kind::Name,
            None => Kind::Other,
        };
        let index = self.items.len();
        let is_kept = kind != Kind::Wrapper || depth == DEEPEST;
        if is_kept {
            self.items.push(Item {
                kind,
                field,
                bytes: node.start_byte()..node.start_byte() + text.trim_end().len(),
                line: node.start_position().row + 1,
                parent,
                previous: previous.replace(index),
                end: index + 1,
            });
        }
        let is_whole = matches!(
            kind,
            Kind::Text | Kind::Comment | Kind::Token | Kind::Constant
        );
        if is_whole || depth == DEEPEST || !cursor.goto_first_child() {
            return;
        }
        let mut last = None;
        loop {
            if is_kept {
                self.add(
                    cursor,
                    kinds,
                    (Some(index), &mut last),
                    Field::Other,
                    depth + 1,
                );
            } else {
                self.add(cursor, kinds, (parent, previous), field, depth + 1);
            }
            if !cursor.goto_next_sibling() {
                break;
            }
        }
        cursor.goto_parent();
        if is_kept {
            self.items[index].end = self.items.len();
        }
    }

    pub fn root(&self) -> Node<'_> {
        self.node(0)
    }

    /// By its [`Node::index`].
    pub fn node(&self, index: usize) -> Node<'_> {
        Node {
            source: self,
            index,
        }
    }

    /// All nodes but those of inline tests.
    pub fn product(&self) -> impl Iterator<Item = Node<'_>> {
        self.root().without(Node::is_for_tests)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub source: &'a Source,
    pub index: usize,
}

impl<'a> Node<'a> {
    fn item(self) -> &'a Item {
        &self.source.items[self.index]
    }

    pub fn kind(self) -> Kind {
        self.item().kind
    }

    pub fn is(self, kind: Kind) -> bool {
        self.kind() == kind
    }

    pub fn field(self) -> Field {
        self.item().field
    }

    pub fn bytes(self) -> Range<usize> {
        self.item().bytes.clone()
    }

    pub fn text(self) -> &'a str {
        self.source.text.get(self.bytes()).unwrap_or_default()
    }

    /// From 1.
    pub fn line(self) -> usize {
        self.item().line
    }

    pub fn lines(self) -> Range<usize> {
        self.line()..self.line() + self.text().matches('\n').count() + 1
    }

    pub fn is_leaf(self) -> bool {
        self.item().end == self.index + 1
    }

    pub fn parent(self) -> Option<Self> {
        Some(self.source.node(self.item().parent?))
    }

    /// The nearest first.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |it| it.parent())
    }

    pub fn enclosing(self, kind: Kind) -> Option<Self> {
        self.ancestors().find(|it| it.is(kind))
    }

    /// Its earlier siblings, the nearest first.
    pub fn before(self) -> impl Iterator<Item = Self> {
        let previous = |node: &Self| Some(node.source.node(node.item().previous?));
        std::iter::successors(previous(&self), previous)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let at = move |index| (index < self.item().end).then(|| self.source.node(index));
        std::iter::successors(at(self.index + 1), move |child| at(child.item().end))
    }

    /// Its children, without keywords, operators and prose.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        (self.children()).filter(|it| !it.is(Kind::Token) && !it.is_prose())
    }

    pub fn child(self, field: Field) -> Option<Self> {
        (self.children()).find(|it| it.field() == field && !it.is(Kind::Comment))
    }

    /// Empty if it has no such child.
    pub fn text_of(self, field: Field) -> &'a str {
        self.child(field).map_or("", Self::text)
    }

    /// Itself and its descendants, in the order of the text.
    pub fn all(self) -> impl Iterator<Item = Self> {
        (self.index..self.item().end).map(move |index| self.source.node(index))
    }

    /// As [`Self::all`], less each node that `skips` picks and all that is in it.
    pub fn without(self, skips: impl Fn(Self) -> bool) -> impl Iterator<Item = Self> {
        let mut resume_at = 0;
        self.all().filter(move |node| {
            if node.index >= resume_at && skips(*node) {
                resume_at = node.item().end;
            }
            node.index >= resume_at
        })
    }

    /// The decorators or attributes above it.
    pub fn marks(self) -> impl Iterator<Item = Self> {
        let above = (self.before()).take_while(|it| it.is(Kind::Mark) || it.is(Kind::Comment));
        above.filter(|it| it.is(Kind::Mark))
    }

    /// Whether it is an item that exists only for tests, in a file of the product.
    pub fn is_for_tests(self) -> bool {
        !matches!(self.kind(), Kind::Comment | Kind::Mark)
            && (self.marks()).any(|mark| (self.source.grammar.is_test_mark)(mark.text()))
    }

    /// A comment or a docstring.
    pub fn is_prose(self) -> bool {
        self.is(Kind::Comment)
            || (self.is(Kind::Statement) && self.children().all(|it| it.is(Kind::Text)))
    }

    /// The words, operators and values that it is made of.
    pub fn tokens(self) -> impl Iterator<Item = Self> {
        self.without(Self::is_prose).filter(|it| it.is_leaf())
    }

    /// A string's content, or any other node's text.
    pub fn value(self) -> &'a str {
        let text = self.text();
        let start = text.find(['"', '\'', '`']).filter(|_| self.is(Kind::Text));
        let quoted = start.map(|start| text[start..].trim_end_matches('#'));
        let unquote = |quote| quoted?.strip_prefix(quote)?.strip_suffix(quote);
        let mut contents = ["\"\"\"", "'''", "\"", "'", "`"].into_iter().map(unquote);
        contents.find_map(|it| it).unwrap_or(text)
    }

    /// Of a branch. Python's conditional expression does not name it.
    pub fn condition(self) -> Option<Self> {
        let after_if = || self.children().skip_while(|it| it.text() != "if").nth(1);
        self.child(Field::Condition).or_else(after_if)
    }

    /// Of a function or a class, or of what a function without one is assigned to.
    pub fn name(self) -> &'a str {
        let target = || {
            let holder = self.parent().filter(|it| it.field() != Field::Arguments)?;
            let first = holder.parts().next().filter(|it| it.index != self.index)?;
            let is_named = !holder.is(Kind::Block) && !holder.is(Kind::Table);
            first.tokens().last().filter(|_| is_named)
        };
        self.child(Field::Name)
            .or_else(target)
            .map_or("", Self::value)
    }

    /// The statements of a function's or a branch's body.
    pub fn statements(self) -> Vec<Self> {
        match self
            .child(Field::Body)
            .or_else(|| self.children().find(|it| it.is(Kind::Block)))
        {
            Some(body) if body.is(Kind::Block) => body.parts().collect(),
            body => Vec::from_iter(body),
        }
    }
}
