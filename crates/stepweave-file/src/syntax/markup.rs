//! Refuses markup, and other structured text, that is put together where its values are not escaped.
//!
//! Values are escaped as a body or an output is written. Text that another step has joined is one string by then:
//! passing it on would let its values in raw, and escaping it would turn its tags into text.

use std::collections::HashMap;
use std::sync::Arc;

use stepweave_expr::{
    AMBIGUOUS_XML, Dialect, Expression, Name, Part, PathKey, Reference, Syntax, Template, Value, has_tag,
};

use super::{Action, Definition, NestedFlow, StepDefinition};
use crate::connector::RequestPart;
use crate::headers::Format;
use crate::reader::Reader;

/// The markup that a file is seen to put into a value.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Markup {
    #[default]
    None,
    /// The markup has no values in it, or they are escaped.
    Safe,
    Unescaped,
}

/// A body, a field or an output that is structured text, or may be.
struct StructuredText<'a> {
    template: &'a Template,
    /// `None` if the text's `Content-Type` is computed, or if the text is a plain field.
    syntax: Option<Syntax>,
    /// Whether the text is a field that only passes a value on, and so may as well be prose.
    is_plain_field: bool,
    site: Site<'a>,
}

impl<'a> StructuredText<'a> {
    fn all_in(file: &'a Definition) -> Vec<Self> {
        let mut texts = Vec::new();
        for step in &file.steps {
            let site = Site { file, step: Some(step) };
            for part in step.request_parts() {
                match part {
                    RequestPart::Document(template, syntax) => {
                        texts.push(Self::of_document(template, syntax, site))
                    }
                    RequestPart::Query(data) | RequestPart::Fields(data) => {
                        texts.extend(
                            data.strings().into_iter().filter_map(|field| Self::of_field(field, site)),
                        );
                    }
                    _ => {}
                }
            }
        }
        let syntax = match file.response.as_ref().map(|response| Format::declared(&response.headers)) {
            Some(Some(Format::Structured(syntax))) => Some(syntax),
            Some(None) => None,
            Some(Some(_)) | None => return texts,
        };
        texts.extend(
            file.outputs().map(|output| Self::of_document(output, syntax, Site { file, step: None })),
        );
        texts
    }

    fn of_document(template: &'a Template, syntax: Option<Syntax>, site: Site<'a>) -> Self {
        Self { template, syntax, is_plain_field: false, site }
    }

    fn of_field(template: &'a Template, site: Site<'a>) -> Option<Self> {
        let syntax = template.embedded_syntax();
        let is_plain_field =
            template.as_expression().is_some_and(|expression| expression.as_references().is_some());
        (syntax.is_some() || is_plain_field).then_some(Self { template, syntax, is_plain_field, site })
    }

    fn is_markup(&self) -> bool {
        matches!(self.syntax, None | Some(Syntax::Markup(_)))
    }

    /// The references whose values the text takes, and the most markup that those values may hold.
    fn references(&self) -> (Vec<(&'a Expression, Reference<'a>)>, Markup) {
        let (expressions, tolerated) = match self.template {
            Template::Expression(expression) if expression.as_references().is_some() => {
                (vec![expression], Markup::Safe)
            }
            // Elsewhere than in markup, a comma or a `=` in a value is too common to be a sign of a mistake.
            Template::Expression(_) | Template::Interpolated(_) if self.is_markup() => {
                (self.template.expressions(), Markup::None)
            }
            _ => (Vec::new(), Markup::None),
        };
        let references = expressions.into_iter().flat_map(|expression| {
            expression.interpolated_references().into_iter().map(move |name| (expression, name))
        });
        (references.collect(), tolerated)
    }

    fn tracer(&self) -> Tracer {
        let is_markup: fn(&str) -> bool = match self.syntax {
            None if self.is_plain_field => |_| false,
            None | Some(Syntax::Markup(_)) => has_tag,
            Some(Syntax::JsonLines) => |text| text.contains("{\""),
            Some(Syntax::Form) => |text| text.contains('='),
            Some(Syntax::Csv | Syntax::Tsv) => |text| text.contains([',', ';', '\t']),
            Some(Syntax::GraphQl | Syntax::JavaScript) => |text| text.contains('('),
        };
        Tracer { is_markup, wants_document: self.is_plain_field, cache: HashMap::new() }
    }

    /// The message and the help for taking `name`, which holds `markup`.
    fn refusal(&self, name: &str, markup: Markup) -> (String, &'static str) {
        match markup {
            _ if self.is_plain_field => (
                format!("`{name}` holds XML, GraphQL or JSON text whose values are not escaped"),
                "write the text in the request itself, and give GraphQL its values in `variables`; \
                 or, if all of it can be trusted, put it in `raw(…)` there",
            ),
            _ if !self.is_markup() => (
                format!("`{name}` is joined text whose values are not escaped"),
                "write the text in the body or the output itself; or, if it can be trusted, put it in `raw(…)` there",
            ),
            Markup::Unescaped => (
                format!("`{name}` is markup whose values are not escaped"),
                "write the markup in the body or the output itself, as in `${names.map(n, '<li>' + n + '</li>').join()}`; \
                 or put each value in `escapeXml(…)`, and the whole in `raw(…)` where it is used",
            ),
            _ => (
                format!("`{name}` holds markup, which would be escaped"),
                "where it is used, write `raw(…)` to keep its tags, or `escapeXml(…)` to show them as text",
            ),
        }
    }
}

impl Reader<'_> {
    pub(super) fn check_markup(&mut self, file: &Definition) {
        for text in StructuredText::all_in(file) {
            self.check_text(&text);
        }
        for step in &file.steps {
            for action in step.actions() {
                if let Action::Flow(nested) = action {
                    self.check_nested_input(nested, Site { file, step: Some(step) });
                }
            }
        }
    }

    fn check_text(&mut self, text: &StructuredText<'_>) {
        if let Template::Expression(expression) = text.template
            && text.syntax == Some(Syntax::Markup(Dialect::Xml))
            && expression.as_references().is_none()
            && !expression.has_structure(&has_tag)
        {
            self.error(expression.span, format!("this {AMBIGUOUS_XML}")).help(
                "write the markup here with `${…}` for each value; or, if all of it can be trusted, write `raw(…)`",
            );
            return;
        }
        let (references, tolerated) = text.references();
        let mut tracer = text.tracer();
        for (expression, reference) in references {
            let markup = tracer.of_reference(&reference, text.site);
            if markup > tolerated {
                let (message, help) = text.refusal(reference.text, markup);
                self.error(expression.span, message).help(help);
            }
        }
    }

    /// Checks what `with` gives for the inputs that the nested file puts into its own texts.
    fn check_nested_input(&mut self, nested: &NestedFlow, site: Site<'_>) {
        let Some(inner) = nested.file.get() else { return };
        for text in StructuredText::all_in(inner) {
            let (references, tolerated) = text.references();
            let mut tracer = text.tracer();
            for (_, reference) in references {
                let Name::InputField(field) = reference.name else { continue };
                let path = [&[Some(Arc::clone(field))], &reference.path[..]].concat();
                let markup = tracer.of_template(&nested.with.value, &path, site);
                if markup > tolerated {
                    let (message, help) = text.refusal(field, markup);
                    self.error(nested.with.span, format!("for `{}`, {message}", nested.path.value))
                        .help(help);
                }
            }
        }
    }
}

/// The file that an expression is in, and its step unless it is in the output.
#[derive(Clone, Copy)]
struct Site<'a> {
    file: &'a Definition,
    step: Option<&'a StepDefinition>,
}

/// Follows a reference back to the templates that give its value. Each `path` is what is read from that value.
struct Tracer {
    /// Whether the file's own text has some of the structure that is looked for.
    is_markup: fn(&str) -> bool,
    /// Whether only text that is XML, GraphQL or JSON as a whole counts.
    wants_document: bool,
    cache: HashMap<(*const StepDefinition, Vec<PathKey>), Markup>,
}

impl Tracer {
    fn of_reference(&mut self, reference: &Reference<'_>, site: Site<'_>) -> Markup {
        match (reference.name, site.step.and_then(|step| step.for_each.as_ref())) {
            (Name::Step(index), _) => self.of_step(&site.file.steps[*index], &reference.path, site.file),
            (Name::Item, Some(for_each)) => {
                self.of_template(&for_each.list, &[&[None], &reference.path[..]].concat(), site)
            }
            _ => Markup::None,
        }
    }

    fn of_step(&mut self, step: &StepDefinition, path: &[PathKey], file: &Definition) -> Markup {
        let key = (std::ptr::from_ref(step), path.to_vec());
        if let Some(cache) = self.cache.get(&key) {
            return *cache;
        }
        // This entry ends the search if steps refer to each other in a cycle.
        self.cache.insert(key.clone(), Markup::None);
        let site = Site { file, step: Some(step) };
        let path = path.get(step.list_levels()..).unwrap_or_default();
        let own = match &step.action {
            Action::Value(value) => self.of_template(value, path, site),
            action => action.nested().map_or(Markup::None, |inner| self.of_flow(inner, path)),
        };
        let fallback = step.fallback.as_ref().map(|fallback| self.of_template(fallback, path, site));
        let markup = own.max(fallback.unwrap_or_default());
        self.cache.insert(key, markup);
        markup
    }

    fn of_flow(&mut self, file: &Definition, path: &[PathKey]) -> Markup {
        let format = file.response.as_ref().and_then(|response| Format::declared(&response.headers));
        if matches!(format, Some(Format::Structured(Syntax::Markup(_)))) {
            return Markup::Safe;
        }
        let site = Site { file, step: None };
        let written = file.outputs().map(|output| self.of_template(output, path, site)).max();
        let steps = if file.has_default_output() { file.main_steps() } else { &[] };
        let steps = steps.iter().filter(|step| can_read(path, &step.name));
        steps.map(|step| self.of_step(step, rest(path), file)).max().max(written).unwrap_or_default()
    }

    fn of_template(&mut self, template: &Template, path: &[PathKey], site: Site<'_>) -> Markup {
        let found = match template {
            Template::Constant(value) => self.holds_markup(value, path).then_some(Markup::Safe),
            Template::List(items) => items.iter().map(|item| self.of_template(item, rest(path), site)).max(),
            Template::Object(fields) => {
                let fields = fields.iter().filter(|(name, _)| can_read(path, name));
                fields.map(|(_, field)| self.of_template(field, rest(path), site)).max()
            }
            Template::Expression(expression) if let Some(references) = expression.as_references() => {
                let constant = expression.has_structure(&self.is_markup).then_some(Markup::Safe);
                let traced = references.into_iter().map(|mut reference| {
                    reference.path.extend_from_slice(path);
                    self.of_reference(&reference, site)
                });
                traced.max().max(constant)
            }
            _ if self.wants_document => template.embedded_syntax().map(|_| Markup::Unescaped),
            Template::Expression(expression) => {
                self.joins_markup(expression, site).then_some(Markup::Unescaped)
            }
            Template::Interpolated(parts) => {
                let is_markup = |part: &Part| match part {
                    Part::Text(text) => (self.is_markup)(text),
                    Part::Expression(expression) => self.joins_markup(expression, site),
                };
                parts.iter().any(is_markup).then_some(Markup::Unescaped)
            }
        };
        found.unwrap_or_default()
    }

    fn joins_markup(&mut self, expression: &Expression, site: Site<'_>) -> bool {
        expression.has_structure(&self.is_markup)
            || expression
                .interpolated_references()
                .iter()
                .any(|reference| self.of_reference(reference, site) > Markup::None)
    }

    fn holds_markup(&self, value: &Value, path: &[PathKey]) -> bool {
        match value {
            Value::Text(text) => (self.is_markup)(text),
            Value::List(items) => items.iter().any(|item| self.holds_markup(item, rest(path))),
            Value::Object(fields) => fields
                .iter()
                .any(|(name, field)| can_read(path, name) && self.holds_markup(field, rest(path))),
            _ => false,
        }
    }
}

/// Whether a path can read the field of this name.
fn can_read(path: &[PathKey], name: &str) -> bool {
    path.first().and_then(Option::as_deref).is_none_or(|key| key == name)
}

fn rest(path: &[PathKey]) -> &[PathKey] {
    path.get(1..).unwrap_or_default()
}
