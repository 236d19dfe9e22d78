//! Reads a regular expression as PostgreSQL does, and spells each part of it for the regex library.
//!
//! The two dialects give other meanings to many of the same characters, so nothing is passed on as it was written.

use std::rc::Rc;

use tailrace_change::Fault;

use crate::collation::Derived;
use crate::letters::Letters;
use crate::{budget, refuse, unsupported};

const MAX_NESTING: usize = 30;
const MAX_REPEATS: u32 = 255;

/// Whether a part takes as much text as it can, or as little.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greed {
    Longest,
    Shortest,
}

#[derive(Clone, Default)]
pub struct Node {
    /// In the library's syntax, with no capturing group.
    pub source: String,
    /// That of its first part that has any.
    pub greed: Option<Greed>,
    /// It has parts of both kinds of greed.
    pub mixed: bool,
    pub groups: Vec<usize>,
    pub form: Form,
}

#[derive(Clone, Default)]
pub enum Form {
    #[default]
    Atom,
    Group(usize, Rc<Node>),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Repeat(Rc<Node>, u32, Option<u32>),
}

impl Node {
    fn atom(source: impl Into<String>) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// With the greed and groups of `parts`, after a greed of its own.
    fn over(source: String, greed: Option<Greed>, parts: &[Self]) -> Self {
        let greeds = || greed.into_iter().chain(parts.iter().filter_map(|part| part.greed));
        let greed = greeds().next();
        let mixed = parts.iter().any(|part| part.mixed) || greeds().any(|other| Some(other) != greed);
        let groups = parts.iter().flat_map(|part| &part.groups).copied().collect();
        Self { source, greed, mixed, groups, form: Form::Atom }
    }

    pub fn sequence(parts: Vec<Self>) -> Self {
        let source = parts.iter().map(|part| part.source.as_str()).collect();
        let node = Self::over(source, None, &parts);
        Self { form: Form::Sequence(parts), ..node }
    }

    pub fn repeated(self, least: u32, most: Option<u32>, greed: Option<Greed>) -> Self {
        let source =
            format!("(?:{}){{{least},{}}}", self.source, most.map_or(String::new(), |n| n.to_string()));
        let node = Self::over(source, greed, std::slice::from_ref(&self));
        Self { form: Form::Repeat(Rc::new(self), least, most), ..node }
    }
}

pub fn parse(pattern: &str, any_case: bool, collation: &Derived) -> Result<Node, Fault> {
    let (rest, any_case) = pattern.strip_prefix("(?i)").map_or((pattern, any_case), |rest| (rest, true));
    let case = any_case.then(|| collation.letters("a match that ignores case", |_| true)).transpose()?;
    let mut parser = Parser { rest, case, collation, groups: 0 };
    let node = parser.choice(0)?;
    if parser.rest.is_empty() { Ok(node) } else { Err(invalid("its parentheses are not balanced")) }
}

pub fn too_large() -> Fault {
    refuse(
        format!(
            "its regular expressions and constants take more than the limit of {} MiB",
            budget::BYTES >> 20
        ),
        "shorten them, or lower their counts of repeats",
    )
}

fn invalid(cause: &str) -> Fault {
    refuse(format!("a regular expression is not valid: {cause}"), "correct it")
}

enum Item {
    Character(char),
    /// As items of a bracket.
    Class(String),
}

struct Parser<'a> {
    rest: &'a str,
    /// Set if case is ignored.
    case: Option<Letters>,
    collation: &'a Derived,
    groups: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Result<char, Fault> {
        let mut characters = self.rest.chars();
        let next = characters.next().ok_or_else(|| invalid("it ends too soon"))?;
        self.rest = characters.as_str();
        Ok(next)
    }

    fn digits(&mut self, radix: u32, most: usize) -> &'a str {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count());
        digits
    }

    fn choice(&mut self, depth: usize) -> Result<Node, Fault> {
        if depth > MAX_NESTING {
            return Err(invalid(&format!("it nests deeper than the limit of {MAX_NESTING}")));
        }
        let first = self.branch(depth)?;
        if !self.rest.starts_with('|') {
            return Ok(first);
        }
        let mut branches = vec![first];
        while self.eat("|") {
            branches.push(self.branch(depth)?);
        }
        let sources = Vec::from_iter(branches.iter().map(|branch| branch.source.as_str()));
        let node = Node::over(format!("(?:{})", sources.join("|")), Some(Greed::Longest), &branches);
        Ok(Node { form: Form::Choice(branches), ..node })
    }

    fn branch(&mut self, depth: usize) -> Result<Node, Fault> {
        let mut parts = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            parts.push(if self.eat("^") || self.eat(r"\A") {
                Node::atom("^")
            } else if self.eat("$") || self.eat(r"\Z") {
                Node::atom("$")
            } else {
                let atom = self.atom(depth)?;
                self.quantified(atom)?
            });
        }
        Ok(Node::sequence(parts))
    }

    fn at_bound(&self) -> bool {
        self.rest.strip_prefix('{').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    }

    fn atom(&mut self, depth: usize) -> Result<Node, Fault> {
        if self.at_bound() || self.rest.starts_with(['*', '+', '?']) {
            return Err(invalid("a quantifier has nothing to repeat"));
        }
        let item = match self.next()? {
            '(' => return self.group(depth),
            '[' => return self.bracket(),
            '.' => return Ok(Node::atom("(?s:.)")),
            '\\' => self.escape()?,
            character => Item::Character(character),
        };
        Ok(Node::atom(format!("[{}]", self.spell(item))))
    }

    fn group(&mut self, depth: usize) -> Result<Node, Fault> {
        let captures = !self.eat("?:");
        if self.rest.starts_with('?') {
            return Err(unsupported("look-around, or an option, in a regular expression"));
        }
        self.groups += usize::from(captures);
        let number = self.groups;
        let inner = self.choice(depth + 1)?;
        if !self.eat(")") {
            return Err(invalid("its parentheses are not balanced"));
        }
        if !captures {
            return Ok(inner);
        }
        let mut node = Node::over(inner.source.clone(), None, std::slice::from_ref(&inner));
        node.groups.push(number);
        Ok(Node { form: Form::Group(number, Rc::new(inner)), ..node })
    }

    fn quantified(&mut self, atom: Node) -> Result<Node, Fault> {
        let (least, most, has_greed) = if self.at_bound() {
            self.bound()?
        } else {
            let signs = [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))];
            let Some((_, least, most)) = signs.into_iter().find(|(sign, ..)| self.eat(sign)) else {
                return Ok(atom);
            };
            (least, most, true)
        };
        let greed = if self.eat("?") { Greed::Shortest } else { Greed::Longest };
        Ok(if most == Some(0) {
            Node::default()
        } else {
            atom.repeated(least, most, has_greed.then_some(greed))
        })
    }

    /// The counts of `{m,n}`, and whether it has the comma, without which it has no greed of its own.
    fn bound(&mut self) -> Result<(u32, Option<u32>, bool), Fault> {
        let wrong =
            || invalid(&format!("counts of repeats are {{m}}, {{m,}} or {{m,n}}, up to {MAX_REPEATS}"));
        let count =
            |digits: &str| digits.parse().ok().filter(|count| *count <= MAX_REPEATS).ok_or_else(wrong);
        self.next()?;
        let least = count(self.digits(10, usize::MAX))?;
        let has_comma = self.eat(",");
        let most = match self.digits(10, usize::MAX) {
            "" => Some(least).filter(|_| !has_comma),
            digits => Some(count(digits)?),
        };
        if self.eat("}") && most.is_none_or(|most| least <= most) {
            Ok((least, most, has_comma))
        } else {
            Err(wrong())
        }
    }

    fn escape(&mut self) -> Result<Item, Fault> {
        let letter = self.next()?;
        if let Some(name) =
            ["digit", "space", "word"].iter().find(|name| name.starts_with(letter.to_ascii_lowercase()))
        {
            let class = self.class(name)?;
            return Ok(Item::Class(if letter.is_ascii_uppercase() { format!("[^{class}]") } else { class }));
        }
        let mut code = |lengths: std::ops::RangeInclusive<usize>| {
            let digits =
                Some(self.digits(16, *lengths.end())).filter(|digits| lengths.contains(&digits.len()));
            let character = digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
            character.ok_or_else(|| invalid("an escape is no character's code"))
        };
        Ok(Item::Character(match letter {
            'a' => '\x07',
            'e' => '\x1b',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'u' => code(4..=4)?,
            'U' => code(8..=8)?,
            'x' => code(1..=255)?,
            _ if letter.is_ascii_alphanumeric() => {
                return Err(unsupported(format!("\\{letter} in a regular expression")));
            }
            _ => letter,
        }))
    }

    fn class(&self, name: &str) -> Result<String, Fault> {
        let name = if self.case.is_some() && ["upper", "lower"].contains(&name) { "alpha" } else { name };
        let what = format!("the class [:{name}:] of a regular expression");
        Letters::Ascii.class(name).ok_or_else(|| unsupported(&what))?;
        let letters = self.collation.letters(&what, |letters| letters.class(name).is_some())?;
        letters.class(name).ok_or_else(|| unsupported(what))
    }

    fn bracket(&mut self) -> Result<Node, Fault> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut items = String::new();
        while items.is_empty() || !self.eat("]") {
            let first = self.bracket_item()?;
            if self.rest.starts_with("-]") || !self.eat("-") {
                items += &self.spell(first);
                continue;
            }
            match (first, self.bracket_item()?) {
                (Item::Character(low), Item::Character(high)) if low <= high => {
                    items += &self.range(low, high)?
                }
                _ => return Err(invalid("a range of characters is wrong")),
            }
        }
        Ok(Node::atom(format!("[{negation}{items}]")))
    }

    fn bracket_item(&mut self) -> Result<Item, Fault> {
        if self.eat("[:") {
            let name;
            (name, self.rest) = self.rest.split_once(":]").ok_or_else(|| invalid("a class has no end"))?;
            return self.class(name).map(Item::Class);
        }
        if self.eat("[.") || self.eat("[=") {
            return Err(unsupported("a collating element in a regular expression"));
        }
        match self.next()? {
            '\\' => self.escape(),
            character => Ok(Item::Character(character)),
        }
    }

    fn range(&self, low: char, high: char) -> Result<String, Fault> {
        let range = format!("{}-{}", escaped(low), escaped(high));
        let Some(letters) = self.case else { return Ok(range) };
        budget::spend((high as usize - low as usize) * size_of::<char>()).map_err(|_| too_large())?;
        let twins = (low..=high).flat_map(|c| [letters.lower_of(c), letters.upper_of(c)]);
        Ok(range + &twins.filter(|twin| !(low..=high).contains(twin)).map(escaped).collect::<String>())
    }

    fn spell(&self, item: Item) -> String {
        match (item, self.case) {
            (Item::Class(class), _) => class,
            (Item::Character(c), Some(letters)) => {
                [letters.lower_of(c), letters.upper_of(c)].map(escaped).concat()
            }
            (Item::Character(c), None) => escaped(c),
        }
    }
}

fn escaped(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}
