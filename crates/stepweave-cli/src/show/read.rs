//! Finds the reports in a file: one, however it is laid out, or one a line.

use stepweave::Report;

pub enum Fault {
    /// The last of several reports, on this line, is not whole: its batch is still running, or was killed.
    CutShort(usize),
    NoReport(String),
}

/// Each comes with the line on which it begins. Nothing follows a fault.
pub fn reports(text: &str) -> impl Iterator<Item = Result<(usize, Report), Fault>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Report>();
    let (mut line, mut counted_to) = (1, 0);
    std::iter::from_fn(move || {
        let is_first = stream.byte_offset() == 0;
        let rest = text.get(stream.byte_offset()..)?.trim_start();
        let start = text.len() - rest.len();
        line += text.get(counted_to..start)?.matches('\n').count();
        counted_to = start;
        Some(match stream.next()? {
            Ok(report) => Ok((line, report)),
            Err(error) if error.is_eof() && !is_first => Err(Fault::CutShort(line)),
            Err(error) if is_first => {
                Err(Fault::NoReport(format!("{error}. `stepweave run --report FILE` saves one")))
            }
            Err(error) => Err(Fault::NoReport(error.to_string())),
        })
    })
}
