//! Lowers the `cel` crate's syntax tree to ours. Every name and function is resolved, so none is unknown at run time.

use std::sync::Arc;

use cel::common::ast::{self, CallExpr, EntryExpr, IdedExpr, LiteralValue, operators};

use super::VisibleNames;
use super::function_help::function_help;
use super::lex::Preprocessed;
use super::macros::is_macro;
use crate::error::CompileError;
use crate::eval::numbers;
use crate::limits::MAX_EXPRESSION_LENGTH;
use crate::suggest::suggest;
use crate::tree::{Element, Expr, Function, Name, Operator};
use crate::value::Value;

const MAX_NESTING: u16 = 48;

/// At [`MAX_NESTING`], the generated parser needs more stack than a thread usually has. Only the pages that it uses are
/// mapped.
const PARSER_STACK: usize = 32 << 20;

/// The names of types. `type(x)` returns one as a string, and each name evaluates to that string, so `type(x) == int`
/// works.
const TYPES: &[&str] = &["int", "double", "bool", "string", "bytes", "list", "map", "null_type"];

/// The words that begin the names of functions, as in `math.abs`. The capitalised ones are JavaScript's, and
/// are here so that the help for such a call is about its whole name.
const NAMESPACES: &[&str] = &[
    "base64",
    "base64url",
    "cel",
    "hex",
    "ip",
    "lists",
    "math",
    "optional",
    "regex",
    "sets",
    "strings",
    "Date",
    "JSON",
    "Math",
    "Object",
];

pub(super) fn compile(text: &str, names: VisibleNames<'_>) -> Result<Expr, Vec<CompileError>> {
    if text.trim().is_empty() {
        return Err(vec![CompileError::new("", "the expression is empty; write `$${` for a literal `${`")]);
    }
    if text.len() > MAX_EXPRESSION_LENGTH {
        let message = format!("the expression is longer than {MAX_EXPRESSION_LENGTH} bytes");
        return Err(vec![CompileError::new("", message)]);
    }
    let preprocessed = Preprocessed::new(text, names.declarations);
    // An empty environment expands no macros, so loops arrive as the calls that they look like.
    let parser = || cel::Env::default().parser().max_recursion_depth(MAX_NESTING).error_recovery_limit(1);
    let tree = stacker::grow(PARSER_STACK, || parser().parse(&preprocessed.text));
    let tree = tree.map_err(|errors| vec![syntax_error(text, &preprocessed, &errors)])?;
    let mut lowering = Lowering { names, preprocessed, locals: Vec::new(), errors: Vec::new() };
    let expr = lowering.expr(&tree);
    if lowering.errors.is_empty() { Ok(expr) } else { Err(lowering.errors) }
}

/// Rewords the parser's first error, with help for the usual mistakes.
fn syntax_error(text: &str, preprocessed: &Preprocessed, errors: &cel::ParseErrors) -> CompileError {
    let detail = errors.errors.first().map_or("", |error| &error.msg);
    let detail = detail.trim_start_matches("Syntax error: ").split(" expecting {").next().unwrap_or_default();
    let has_word = |word| text.split_whitespace().any(|other| other == word);
    let help = if has_word("and") || has_word("or") || has_word("not") {
        Some("write `&&` for and, `||` for or, and `!` for not")
    } else if has_word("=") || has_word("===") {
        Some("compare with `==`")
    } else if text.contains(['‘', '’', '“', '”']) {
        Some("use straight quotes, not curly ones")
    } else if text.starts_with('{') && text.ends_with('}') && !text.contains(':') {
        Some("an expression has one pair of braces: `${…}`")
    } else if text.contains("${") {
        Some("inside an expression, names need no `${…}` of their own")
    } else {
        None
    };
    let message = if detail.contains("'<EOF>'") {
        "the expression ends too soon".into()
    } else if detail.to_lowercase().contains("recursion") {
        format!("the expression nests more than {MAX_NESTING} deep")
    } else {
        format!("the expression is not valid: {}", preprocessed.restore(detail))
    };
    CompileError { part: String::new(), message, help: help.map(Into::into) }
}

pub(super) struct Lowering<'a> {
    names: VisibleNames<'a>,
    pub preprocessed: Preprocessed,
    /// The variables of the enclosing loops and bindings, outermost first.
    pub locals: Vec<Arc<str>>,
    errors: Vec<CompileError>,
}

impl Lowering<'_> {
    pub fn expr(&mut self, tree: &IdedExpr) -> Expr {
        match &tree.expr {
            ast::Expr::Literal(literal) => Expr::Literal(match literal {
                LiteralValue::Null => Value::Null,
                LiteralValue::Boolean(flag) => Value::Bool(*flag.inner()),
                LiteralValue::Int(int) => Value::Int((*int.inner()).into()),
                LiteralValue::UInt(int) => Value::Int((*int.inner()).into()),
                LiteralValue::Double(placeholder) => return self.number(*placeholder.inner()),
                LiteralValue::String(text) => text.inner().into(),
                LiteralValue::Bytes(bytes) => Value::bytes(bytes.inner()),
            }),
            ast::Expr::Ident(word) => self.word(self.preprocessed.original(word)),
            ast::Expr::Select(select) => {
                self.field(&select.operand, self.preprocessed.original(&select.field), false)
            }
            ast::Expr::Call(call) => self.call(call),
            ast::Expr::List(list) => {
                let element = |(index, tree)| self.element(tree, list.optional_indices.contains(&index));
                Expr::List(list.elements.iter().enumerate().map(element).collect())
            }
            ast::Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => {
                        Some((self.key(&entry.key), self.element(&entry.value, entry.optional)))
                    }
                    EntryExpr::StructField(_) => None,
                });
                Expr::Object(entries.collect())
            }
            _ => self.report(
                CompileError::new("", "there are no message types")
                    .with_help("write an object as `{'name': value}`"),
            ),
        }
    }

    fn number(&mut self, placeholder: f64) -> Expr {
        let text = self.preprocessed.original_number(placeholder);
        match numbers::parse(&text) {
            Some(number) => Expr::Literal(number),
            None => self.report(CompileError::new(&text, numbers::out_of_range().to_string())),
        }
    }

    fn element(&mut self, tree: &IdedExpr, optional: bool) -> Element {
        Element { expr: self.expr(tree), optional }
    }

    /// Lowers a key of an object literal. An unknown name there is most likely a key without its quotes.
    fn key(&mut self, tree: &IdedExpr) -> Expr {
        let errors_before = self.errors.len();
        let key = self.expr(tree);
        if let (ast::Expr::Ident(_), Some(error)) = (&tree.expr, self.errors.get_mut(errors_before)) {
            error.help = Some(format!("in an expression, quote an object's keys: `{{'{}': …}}`", error.part));
        }
        key
    }

    fn word(&mut self, word: Arc<str>) -> Expr {
        if let Some(depth) = self.locals.iter().rposition(|local| *local == word) {
            return Expr::Local(depth, word);
        }
        match self.names.word(&word) {
            Ok(name) => Expr::Name(name, word),
            Err(_) if TYPES.contains(&&*word) => Expr::Literal(Value::Text(word)),
            Err(_) if &*word == "uint" => Expr::Literal("int".into()),
            Err(error) => self.report(error),
        }
    }

    /// The identifier that `tree` consists of, unless it is a loop's variable.
    fn global(&self, tree: &IdedExpr) -> Option<Arc<str>> {
        let ast::Expr::Ident(word) = &tree.expr else { return None };
        Some(self.preprocessed.original(word)).filter(|word| !self.locals.contains(word))
    }

    fn field(&mut self, target: &IdedExpr, field: Arc<str>, optional: bool) -> Expr {
        if let Some(parent) = self.global(target)
            && let Some(name) = self.names.member(&parent, &field)
        {
            return match name {
                Ok(name) if optional => {
                    self.builtin("@optional", vec![Expr::Name(name, format!("{parent}.{field}").into())])
                }
                Ok(name) => Expr::Name(name, format!("{parent}.{field}").into()),
                Err(error) => self.report(error),
            };
        }
        let target = self.expr(target);
        if let Expr::Name(name, text) = &target
            && let Some(fields) = name.fields().filter(|fields| !fields.contains(&&*field))
        {
            let help = suggest(&field, fields.iter().copied());
            return self.report(
                CompileError::new(&field, format!("`{text}` has no field `{field}`")).with_help(help),
            );
        }
        let key = if is_headers(&target) { field.to_lowercase().into() } else { Value::Text(field) };
        self.index(target, Expr::Literal(key), optional)
    }

    fn index(&self, target: Expr, key: Expr, optional: bool) -> Expr {
        let optional = optional || target.is_optional();
        if is_headers(&target) {
            let header = self.builtin("@header", vec![target, key]);
            return if optional { self.builtin("@optional", vec![header]) } else { header };
        }
        Expr::Index { target: Box::new(target), key: Box::new(key), optional }
    }

    fn call(&mut self, call: &CallExpr) -> Expr {
        let name = self.preprocessed.original(&call.func_name);
        match (&*name, call.target.as_deref(), call.args.as_slice()) {
            (operators::CONDITIONAL, _, [test, yes, no]) => {
                Expr::Conditional(Box::new([self.expr(test), self.expr(yes), self.expr(no)]))
            }
            (operators::LOGICAL_AND | operators::LOGICAL_OR, _, [left, right]) => {
                let operands = Box::new([self.expr(left), self.expr(right)]);
                Expr::Logic { short_circuit_on: &*name == operators::LOGICAL_OR, operands }
            }
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, _, [target, key]) => {
                let optional = &*name != operators::INDEX;
                match self.expr(key) {
                    Expr::Literal(Value::Text(field)) => {
                        self.field(target, self.preprocessed.original(&field), optional)
                    }
                    key => {
                        let target = self.expr(target);
                        self.index(target, key, optional)
                    }
                }
            }
            (name, _, [left, right]) if let Some(operator) = Operator::named(name) => {
                let first = self.expr(left);
                let errors_before = self.errors.len();
                let operands = Box::new([first, self.expr(right)]);
                // `steps.user.first-name` is read as a subtraction.
                if let (Operator::Subtract, ast::Expr::Select(select), ast::Expr::Ident(_)) =
                    (operator, &left.expr, &right.expr)
                    && let Some(error) = self.errors.get_mut(errors_before)
                    && let field = format!("{}-{}", select.field, error.part)
                    && self.preprocessed.text.contains(&field)
                {
                    error.help = Some(format!("write a field that has a hyphen as `['{field}']`"));
                }
                if operator == Operator::In && is_headers(&operands[1]) {
                    let [name, headers] = *operands;
                    return is_not_null(self.builtin("@header", vec![headers, name]));
                }
                Expr::Binary(operator, operands)
            }
            ("has", None, arguments) => self.has(arguments),
            (name, Some(space), arguments)
                if let Some(space) = self.global(space).filter(|space| NAMESPACES.contains(&&**space)) =>
            {
                match (&*format!("{space}.{name}"), arguments) {
                    ("cel.bind", _) => self.bind(arguments),
                    ("optional.none", []) => self.builtin("@optional", vec![Expr::Literal(Value::Null)]),
                    (name, _) => self.function(name, None, arguments),
                }
            }
            (name, Some(target), arguments) if is_macro(name) => self.expand(name, target, arguments),
            (name, target, arguments) => self.function(name, target, arguments),
        }
    }

    fn has(&mut self, arguments: &[IdedExpr]) -> Expr {
        let errors_before = self.errors.len();
        let argument = if let [argument] = arguments { Some(self.expr(argument)) } else { None };
        match argument {
            Some(Expr::Index { target, ref key, .. }) if let Expr::Literal(Value::Text(field)) = &**key => {
                Expr::Has { target, field: Arc::clone(field) }
            }
            Some(
                expr @ Expr::Name(
                    Name::Step(_)
                    | Name::InputField(_)
                    | Name::RequestBody
                    | Name::RequestRaw
                    | Name::RequestClaims,
                    _,
                ),
            ) => is_not_null(expr),
            Some(expr @ Expr::Call { function, .. }) if matches!(function.name, "@header" | "@optional") => {
                is_not_null(expr)
            }
            _ if self.errors.len() > errors_before => Expr::Literal(Value::Null),
            _ => self.report(
                CompileError::new("has", "`has` takes one field").with_help("as in `has(steps.user.email)`"),
            ),
        }
    }

    fn function(&mut self, name: &str, target: Option<&IdedExpr>, arguments: &[IdedExpr]) -> Expr {
        let Some(function) = Function::named(name) else {
            // A misspelt loop's variable would be reported as an unknown name.
            let may_be_loop =
                target.is_some() && matches!(arguments, [IdedExpr { expr: ast::Expr::Ident(_), .. }, _, ..]);
            let checked_arguments = if may_be_loop { &[] } else { arguments };
            for tree in target.into_iter().chain(checked_arguments) {
                // Lowering an operand reports the errors in it.
                self.expr(tree);
            }
            let error = CompileError::new(name, format!("unknown function `{name}`"));
            return self.report(error.with_help(function_help(name)));
        };
        let arguments: Vec<_> = target.into_iter().chain(arguments).map(|tree| self.expr(tree)).collect();
        if !function.arguments.contains(&arguments.len()) {
            let message = format!("`{name}` is given the wrong number of arguments");
            let usage = if function.usage.is_empty() { &format!("{name}(value)") } else { function.usage };
            return self.report(CompileError::new(name, message).with_help(format!("write `{usage}`")));
        }
        match (name, &arguments[..]) {
            ("or" | "orValue", _) => Expr::OrElse(arguments.try_into().expect("they were counted")),
            ("format", [Expr::Literal(Value::Text(template)), values]) => self.format(template, values),
            _ => Expr::Call { function, arguments },
        }
    }

    pub fn builtin(&self, name: &str, arguments: Vec<Expr>) -> Expr {
        Expr::Call { function: Function::named(name).expect("it is in the table"), arguments }
    }

    /// Records an error, and returns a null in place of the expression, so that lowering goes on to find any others.
    pub fn report(&mut self, error: CompileError) -> Expr {
        self.errors.push(error);
        Expr::Literal(Value::Null)
    }
}

/// Whether the expression is the `headers` of the request or of a step's reply, or the `links` of a reply. Their names
/// ignore case, and any of them may be absent.
fn is_headers(expr: &Expr) -> bool {
    let Expr::Index { target, key, .. } = expr else { return false };
    let parent = match &**target {
        Expr::Call { function, arguments } if function.name == "@optional" => &arguments[0],
        parent => parent,
    };
    let (Expr::Name(name, _), Expr::Literal(Value::Text(field))) = (parent, &**key) else { return false };
    matches!(
        (name, &**field),
        (Name::Request, "headers") | (Name::Info(_) | Name::Round, "headers" | "links")
    )
}

fn is_not_null(expr: Expr) -> Expr {
    Expr::Binary(Operator::NotEqual, Box::new([expr, Expr::Literal(Value::Null)]))
}
