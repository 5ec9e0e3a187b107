//! Expressions from text to value, through the public API.

mod bytes;
mod digests;
mod encodings;
mod extensions;
mod help;
mod interrupts;
mod language;
mod time;

use stepweave_expr::*;

const ITEM: &str = r#"{"n": 3, "price": 19.90, "big": 18446744073709551615, "name": "Ann", "none": null,
    "rows": [{"z": 2, "a": 1.50}, {"z": 1, "a": 1e400}], "first-name": "Bo", "名": 1, "in": 2, "cut": "a\ud83d"}"#;

struct Item(EvalLimits);

impl Lookup for Item {
    fn get(&self, name: &Name) -> Value {
        if let Name::Env(_) = name { "s3cr3t".into() } else { Value::parse(ITEM).unwrap() }
    }

    fn eval_limits(&self) -> EvalLimits {
        self.0
    }
}

fn compile(text: &str) -> Result<Expression, Vec<CompileError>> {
    let declarations = Declarations::default();
    let names = VisibleNames { item: true, ..VisibleNames::new(&declarations) };
    Expression::compile(text, names, Span::default(), "test")
}

fn evaluate_within(text: &str, limits: EvalLimits) -> Result<String, Box<dyn std::error::Error>> {
    let expression = compile(text).map_err(|mut errors| errors.remove(0))?;
    Ok(expression.evaluate(&Item(limits))?.to_string())
}

fn check(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(evaluate_within(text, EvalLimits::default()).expect(text), *expected, "{text}");
    }
}

fn check_errors(limits: EvalLimits, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let error = evaluate_within(text, limits).expect_err(text).to_string();
        assert!(error.contains(expected), "{text:.80}: {error}");
    }
}

/// Checks that each expression fails under the default limits, with these words in its message.
fn check_failures(cases: &[(&str, &str)]) {
    check_errors(EvalLimits::default(), cases);
}

/// Compiles text with expressions in it.
fn template(text: &str) -> Template {
    let part = |segment| match segment {
        Segment::Text(text) => Part::Text(text),
        Segment::Code(code) => Part::Expression(compile(code).unwrap()),
    };
    match &split_template(text).unwrap()[..] {
        [Segment::Code(code)] => Template::Expression(compile(code).unwrap()),
        _ => Template::Interpolated(split_template(text).unwrap().into_iter().map(part).collect()),
    }
}

/// Renders text of a syntax, in which no named value is a document.
fn render(syntax: Syntax, text: &str) -> Result<Value, EvalError> {
    template(text).render_text(syntax, &Item(EvalLimits::default()), &|_| false)
}
