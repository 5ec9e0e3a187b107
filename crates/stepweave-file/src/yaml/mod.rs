//! Parses YAML into a tree whose nodes know their spans, so that every problem can be shown in place.
//!
//! A scalar is a number, a boolean or null only if it would be one in JSON. `no`, `01234` and `1_000` are text.

mod lints;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Tag};
use stepweave_expr::{MAX_DEPTH, Span, Value, format_size};

pub(crate) use self::lints::lookalike_hint;
use crate::problem::Problem;
use crate::source::Source;

/// The help for an expression that YAML has cut short or misread.
pub(crate) const QUOTE_HINT: &str = "quote the whole value, as in \"${a ? b : c}\": YAML gives a meaning of its own to \
    `: ` and ` #`, and to braces and commas inside `{…}` or `[…]`";

/// The prefix that `!!` stands for.
const YAML_TAGS: &str = "tag:yaml.org,2002:";

/// The parser's anchor id for a node that has no anchor.
const NO_ANCHOR: usize = 0;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub span: Span,
    pub kind: NodeKind,
    /// The node's size in bytes with its aliases expanded, which a small file can make huge.
    size: usize,
    /// How deeply the node nests with its aliases expanded.
    depth: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum NodeKind {
    /// `text` is the scalar as it was written. `block` is set for one after `|` or `>`, which ends in a line break.
    Scalar {
        value: Value,
        text: Arc<str>,
        block: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

/// A key of a map, and its value.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub node: Node,
}

impl Node {
    pub fn scalar(&self) -> Option<&Value> {
        if let NodeKind::Scalar { value, .. } = &self.kind { Some(value) } else { None }
    }

    /// The text of a scalar as it was written, unless the scalar is null.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Scalar { value, text, .. } if !value.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(Value::is_null)
    }

    /// The node as plain data, in which `${…}` is just text.
    pub fn to_value(&self) -> Value {
        match &self.kind {
            NodeKind::Scalar { value, .. } => value.clone(),
            NodeKind::List(nodes) => Value::list(nodes.iter().map(Self::to_value)),
            NodeKind::Map(entries) => {
                Value::object(entries.iter().map(|entry| (entry.key.clone(), entry.node.to_value())))
            }
        }
    }

    /// A copy with `offset` added to every span, for a file that [another includes](Source::include).
    pub fn shifted(&self, offset: usize) -> Self {
        let shift = |span: Span| Span { start: span.start + offset, end: span.end + offset };
        let shift_entry = |entry: &Entry| Entry {
            key: Arc::clone(&entry.key),
            key_span: shift(entry.key_span),
            node: entry.node.shifted(offset),
        };
        let kind = match &self.kind {
            NodeKind::Scalar { .. } => self.kind.clone(),
            NodeKind::List(nodes) => NodeKind::List(nodes.iter().map(|node| node.shifted(offset)).collect()),
            NodeKind::Map(entries) => NodeKind::Map(entries.iter().map(shift_entry).collect()),
        };
        Self { span: shift(self.span), kind, ..*self }
    }

    /// How a message names the node, as in "but it is a list".
    pub fn describe(&self) -> String {
        match &self.kind {
            NodeKind::List(_) => "a list".into(),
            NodeKind::Map(_) => "a map".into(),
            NodeKind::Scalar { .. } => self.text().map_or("nothing".into(), |text| format!("`{text:.60}`")),
        }
    }
}

/// Parses the file's one document, and adds what is wrong with it to `problems`. Returns `None` if a problem leaves the
/// rest unreadable.
pub(crate) fn parse(source: &Arc<Source>, max_size: usize, problems: &mut Vec<Problem>) -> Option<Node> {
    if let Some(problem) = lints::check_json(source) {
        problems.push(problem);
        return None;
    }
    let mut builder = Builder { source, max_size, problems, anchors: HashMap::new(), open: Vec::new() };
    match builder.document() {
        Ok(root) => Some(root),
        Err(problem) => {
            problems.push(*problem);
            None
        }
    }
}

/// Builds the tree from the parser's events.
struct Builder<'a> {
    source: &'a Arc<Source>,
    max_size: usize,
    problems: &'a mut Vec<Problem>,
    anchors: HashMap<usize, Node>,
    open: Vec<OpenCollection>,
}

/// A list or map whose end has not been reached yet.
struct OpenCollection {
    span: Span,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder<'_> {
    fn document(&mut self) -> Result<Node, Box<Problem>> {
        let mut root = None;
        for event in Parser::new_from_str(&self.source.text) {
            let (event, span) = event.map_err(|error| self.syntax_error(&error))?;
            let span = Span { start: self.offset(&span.start), end: self.offset(&span.end) };
            let Some(node) = self.handle_event(event, span)? else { continue };
            match self.open.last_mut() {
                Some(parent) => parent.children.push(node),
                None if node.is_null() => {}
                None if root.is_none() => root = Some(node),
                None => {
                    return Err(self.error(node.span, "a second YAML document begins here; a file holds one"));
                }
            }
        }
        root.ok_or_else(|| self.error(Span::default(), "the file is empty"))
    }

    /// Handles one event, and returns the node that it completes, if any.
    fn handle_event(&mut self, event: Event<'_>, span: Span) -> Result<Option<Node>, Box<Problem>> {
        let (node, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                (self.scalar(&value, style, tag.as_deref(), span), anchor_id)
            }
            Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id) {
                Some(node) => (node.clone(), NO_ANCHOR),
                None => return Err(self.error(span, "an alias cannot stand inside its own anchor")),
            },
            Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                self.check_tag(tag.as_deref(), span);
                self.open.push(OpenCollection { span, anchor: anchor_id, children: Vec::new() });
                return if self.open.len() > MAX_DEPTH { Err(self.too_deep(span)) } else { Ok(None) };
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(OpenCollection { span: start, anchor, children }) = self.open.pop() else {
                    return Ok(None);
                };
                let size = children.iter().map(|child| child.size).fold(1, usize::saturating_add);
                let depth = children.iter().map(|child| child.depth).max().unwrap_or(0) + 1;
                let span = Span { start: start.start, end: span.end };
                if size > self.max_size {
                    let limit = format_size(self.max_size);
                    return Err(
                        self.error(span, format!("its aliases expand past the file-size limit of {limit}"))
                    );
                } else if depth > MAX_DEPTH {
                    return Err(self.too_deep(span));
                }
                let is_map = matches!(event, Event::MappingEnd { .. });
                let kind = if is_map {
                    NodeKind::Map(self.entries(&children))
                } else {
                    NodeKind::List(children.into())
                };
                (Node { span, kind, size, depth }, anchor)
            }
            _ => return Ok(None),
        };
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Node {
        if tag.and_then(|tag| tag.suffix_in_namespace(YAML_TAGS)).is_some_and(|name| name == "binary") {
            return self.binary(text, span);
        }
        self.check_tag(tag, span);
        let is_plain = matches!(style, ScalarStyle::Plain { .. })
            && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        if is_plain
            && !text.is_empty()
            && span.start < span.end
            && let Some(problem) = lints::check_plain_scalar(self.source, span)
        {
            self.problems.push(problem);
        }
        let text: Arc<str> = text.into();
        let value = match &*text {
            _ if !is_plain => None,
            "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
            "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            text => Value::parse_number(text),
        };
        let value = value.unwrap_or_else(|| Value::Text(Arc::clone(&text)));
        let block = matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
        Node { span, size: text.len().max(1), depth: 0, kind: NodeKind::Scalar { value, text, block } }
    }

    /// Reads a `!!binary` scalar, which is base64 that may be spread over lines.
    fn binary(&mut self, text: &str, span: Span) -> Node {
        let base64: String = text.split_ascii_whitespace().collect();
        let value = Value::from_base64(&base64).unwrap_or_else(|| {
            self.problems.push(Problem::new(self.source, span, "this `!!binary` value is not base64"));
            Value::bytes([])
        });
        let kind = NodeKind::Scalar { value, text: base64.into(), block: false };
        Node { span, size: text.len().max(1), depth: 0, kind }
    }

    /// Pairs up a map's children. Entries that `<<` merges in are put at its position, unless the map has the same key
    /// itself.
    fn entries(&mut self, children: &[Node]) -> Arc<[Entry]> {
        let pairs = children.chunks_exact(2).map(|pair| (&pair[0], &pair[1]));
        let own: HashSet<_> = pairs.clone().filter_map(|(key, _)| key.text()).collect();
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for (key, node) in pairs {
            if let Some(problem) = lints::check_entry(self.source, key, node) {
                self.problems.push(problem);
            }
            match &key.kind {
                NodeKind::Scalar { text, .. } if &**text == "<<" => {
                    let maps =
                        if let NodeKind::List(maps) = &node.kind { maps } else { std::slice::from_ref(node) };
                    for map in maps {
                        let NodeKind::Map(merged) = &map.kind else {
                            self.problems.push(Problem::new(self.source, key.span, "`<<` merges only maps"));
                            continue;
                        };
                        let is_new =
                            |entry: &&Entry| !own.contains(&*entry.key) && seen.insert(entry.key.clone());
                        entries.extend(merged.iter().filter(is_new).cloned());
                    }
                }
                NodeKind::Scalar { text, .. } if seen.insert(Arc::clone(text)) => {
                    entries.push(Entry { key: Arc::clone(text), key_span: key.span, node: node.clone() });
                }
                NodeKind::Scalar { text, .. } => {
                    self.problems.push(Problem::new(
                        self.source,
                        key.span,
                        format!("`{text}` is given twice"),
                    ));
                }
                _ => {
                    let mut problem = Problem::new(self.source, key.span, "a key must be text");
                    problem.help("an expression is written `${…}`");
                    self.problems.push(problem);
                }
            }
        }
        entries.into()
    }

    /// Reports a tag that is not in YAML's core schema. Most often it is a value that begins with `!`.
    fn check_tag(&mut self, tag: Option<&Tag>, span: Span) {
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let mut problem =
                Problem::new(self.source, span, format!("unknown YAML tag `{}`", tag.original()));
            problem.help("quote a value that begins with `!`");
            self.problems.push(problem);
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Box<Problem> {
        let start = self.offset(error.marker());
        let span = Span { start, end: self.source.text.ceil_char_boundary(start + 1) };
        if let Some(problem) = lints::check_unquoted_cron(self.source, start) {
            return Box::new(problem);
        }
        let mut problem = self.error(span, format!("this is not valid YAML: {}", error.info()));
        let number = self.source.line_of(start);
        let line = self.source.line(number);
        let indent = &line[..line.len() - line.trim_start().len()];
        if indent.contains(|character| character != ' ') {
            problem.help("indent with plain spaces, not tabs or other blanks");
        } else if let Some(hint) = lookalike_hint(line) {
            problem.help(hint);
        } else if line.starts_with("```") {
            problem.help("remove the Markdown fence");
        } else if let Some(hint) = self.keyless_line_above(number).and_then(lookalike_hint) {
            problem.help(format!("look at the line above: {hint}"));
        } else if line.contains("${") {
            problem.help(QUOTE_HINT);
        }
        problem
    }

    /// The nearest line with content above line `number`, if YAML finds no key in it. Such a line is read as text that
    /// continues, so its error shows only in the next line.
    fn keyless_line_above(&self, number: usize) -> Option<&str> {
        let mut above = (1..number).rev().map(|number| self.source.line(number).trim());
        let line = above.find(|line| !line.is_empty() && !line.starts_with('#'))?;
        (!line.contains(": ") && !line.ends_with(':')).then_some(line)
    }

    /// The byte offset of a parser's position.
    fn offset(&self, marker: &Marker) -> usize {
        let text = &self.source.text;
        let counted = || text.char_indices().nth(marker.index()).map_or(text.len(), |(offset, _)| offset);
        text.floor_char_boundary(marker.byte_offset().unwrap_or_else(counted))
    }

    fn too_deep(&self, span: Span) -> Box<Problem> {
        self.error(span, format!("lists and maps nest more than {MAX_DEPTH} deep here"))
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Box<Problem> {
        Box::new(Problem::new(self.source, span, message))
    }
}
