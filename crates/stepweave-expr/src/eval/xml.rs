//! Reads XML as a value, for `parseXml`.
//!
//! Only XML's five built-in entities are expanded. So a document cannot name a file or a URL, and cannot grow as it is
//! read.

use std::borrow::Cow;
use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use indexmap::IndexMap;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::Budget;
use super::encodings::failed;
use crate::error::EvalError;
use crate::limits::MAX_DEPTH;
use crate::value::{Fields, Value};

/// Building an element or an attribute costs about this many operations, and as much memory as this many values.
const NODE_COST: usize = 8;

/// An XML declaration is no longer than this.
const MAX_DECLARATION_LENGTH: usize = 1024;

/// Why a document cannot be read.
#[derive(Debug, thiserror::Error)]
enum XmlError {
    #[error("{}", innermost(.0))]
    Syntax(#[from] quick_xml::Error),
    #[error(transparent)]
    Limit(#[from] EvalError),
    #[error("its encoding `{0}` is not known")]
    UnknownEncoding(String),
    #[error("its bytes are not valid {0}")]
    WrongEncoding(&'static str),
    #[error("the entity `&{0:.40};` is not one of the five that XML has built in")]
    UnknownEntity(String),
    #[error("the attribute `{0:.60}` is given twice")]
    RepeatedAttribute(String),
    #[error("`{0:.60}` is not a name")]
    NotAName(String),
    #[error("the element `{0:.60}` is not closed")]
    Unclosed(Arc<str>),
    #[error("its elements nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it must be one element, with no text or other element around it")]
    NotOneElement,
}

/// The parser's own error says only that the XML is ill-formed. Its cause says how.
fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, innermost)
}

/// Reads a document of text or bytes. The elements that `lists` names are lists even where they occur once.
pub(super) fn parse(
    document: &Value,
    lists: &HashSet<&str>,
    budget: &mut Budget,
) -> Result<Value, EvalError> {
    let text = match document {
        Value::Bytes(bytes) => decode(bytes).map_err(|error| failed("parseXml", error))?,
        _ => document.to_text(),
    };
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    match read(&mut reader, lists, budget) {
        Ok(value) => budget.check(value),
        Err(XmlError::Limit(error)) => Err(error),
        Err(error) => {
            let line = 1 + text
                .bytes()
                .take(reader.buffer_position() as usize)
                .filter(|&byte| byte == b'\n')
                .count();
            Err(failed("parseXml", format!("{error}, at line {line}")))
        }
    }
}

/// Decodes a document by its byte order mark or else its declaration. It is UTF-8 if it has neither.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, XmlError> {
    let encoding = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, _)), _) => encoding,
        (None, [b'<', 0, ..]) => UTF_16LE,
        (None, [0, b'<', ..]) => UTF_16BE,
        (None, _) => declared_encoding(bytes)?,
    };
    encoding
        .decode_without_bom_handling_and_without_replacement(bytes)
        .ok_or(XmlError::WrongEncoding(encoding.name()))
}

fn declared_encoding(bytes: &[u8]) -> Result<&'static Encoding, XmlError> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_DECLARATION_LENGTH)]);
    let Ok(Event::Decl(declaration)) = Reader::from_str(start.trim_start()).read_event() else {
        return Ok(UTF_8);
    };
    let Some(Ok(label)) = declaration.encoding() else { return Ok(UTF_8) };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        // A declaration that could be read as ASCII is not in UTF-16, whatever it says. .NET writes such documents.
        Some(encoding) => Ok(encoding.output_encoding()),
        None => Err(XmlError::UnknownEncoding(label.into())),
    }
}

fn read(reader: &mut Reader<&[u8]>, lists: &HashSet<&str>, budget: &mut Budget) -> Result<Value, XmlError> {
    let mut parents = Vec::new();
    // Until the root opens, and after it closes, this stands for the document.
    let mut current = Element::default();
    loop {
        budget.spend(1)?;
        match reader.read_event()? {
            Event::Start(_) if parents.len() >= MAX_DEPTH => return Err(XmlError::TooDeep),
            Event::Start(_) if parents.is_empty() && !current.children.is_empty() => {
                return Err(XmlError::NotOneElement);
            }
            Event::Start(tag) => parents.push(std::mem::replace(&mut current, Element::open(&tag, budget)?)),
            Event::End(_) => {
                let child = std::mem::replace(&mut current, parents.pop().ok_or(XmlError::NotOneElement)?);
                current.children.entry(Arc::clone(&child.name)).or_default().push(child.into_value(lists));
            }
            Event::Text(text) => current.text.push_str(&text.xml10_content()),
            Event::CData(text) => current.text.push_str(&text.xml10_content()),
            Event::GeneralRef(reference) => push_reference(&reference, &mut current.text)?,
            Event::Eof if !parents.is_empty() => return Err(XmlError::Unclosed(current.name)),
            Event::Eof if current.children.is_empty() || !is_blank(&current.text) => {
                return Err(XmlError::NotOneElement);
            }
            Event::Eof => return Ok(current.into_value(&HashSet::new())),
            Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) | Event::DocType(_) => {}
        }
    }
}

fn push_reference(reference: &BytesRef<'_>, text: &mut String) -> Result<(), XmlError> {
    match (reference.resolve_char_ref()?, resolve_xml_entity(reference)) {
        (Some(character), _) => text.push(character),
        (None, Some(entity)) => text.push_str(entity),
        (None, None) => return Err(XmlError::UnknownEntity(reference.to_string())),
    }
    Ok(())
}

fn is_blank(text: &str) -> bool {
    text.trim_ascii().is_empty()
}

/// An element that is being read.
#[derive(Default)]
struct Element {
    name: Arc<str>,
    /// By their names with an `@`.
    attributes: Fields,
    children: IndexMap<Arc<str>, Vec<Value>>,
    text: String,
}

impl Element {
    fn open(tag: &BytesStart<'_>, budget: &mut Budget) -> Result<Self, XmlError> {
        let mut charge = || budget.spend(NODE_COST).and_then(|()| budget.reserve_values(NODE_COST));
        charge()?;
        let name = tag.name().into_inner();
        // The parser takes any name, and one such as `@id` or `#text` could pass for another part of its parent.
        if !name.starts_with(|first: char| first.is_alphanumeric() || matches!(first, '_' | ':')) {
            return Err(XmlError::NotAName(name.into()));
        }
        let mut element = Self { name: name.into(), ..Self::default() };
        for attribute in tag.attributes().with_checks(false) {
            charge()?;
            let attribute = attribute.map_err(quick_xml::Error::from)?;
            let name = attribute.key.into_inner();
            let value = Value::Text(attribute.normalized_value(XmlVersion::Implicit1_0)?.into());
            if element.attributes.insert(format!("@{name}").into(), value).is_some() {
                return Err(XmlError::RepeatedAttribute(name.into()));
            }
        }
        Ok(element)
    }

    fn into_value(self, lists: &HashSet<&str>) -> Value {
        let Self { attributes: mut fields, children, text, .. } = self;
        if fields.is_empty() && children.is_empty() {
            return text.into();
        }
        // Blanks between elements are only indentation.
        let has_text = if children.is_empty() { !text.is_empty() } else { !is_blank(&text) };
        for (name, mut values) in children {
            let is_list = values.len() > 1 || lists.contains(&*name);
            fields.insert(name, if is_list { Value::list(values) } else { values.swap_remove(0) });
        }
        if has_text {
            fields.insert("#text".into(), text.into());
        }
        Value::object(fields)
    }
}
