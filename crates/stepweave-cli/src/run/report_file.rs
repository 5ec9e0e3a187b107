//! The file that `--report` names.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stepweave::Report;
use stepweave_file::FlowFile;
use stepweave_file::unstable::tooling::source_paths;

use crate::args::RunArgs;
use crate::exit::CommandError;
use crate::paths::is_same_file;

pub struct ReportFile {
    path: PathBuf,
    file: File,
    /// A batch writes each report on one line. A single report is indented.
    is_batch: bool,
}

impl ReportFile {
    /// Creates the file before anything runs, so that a bad path is found while that is still harmless.
    pub fn create(flow: &FlowFile, args: &RunArgs) -> Result<Option<Self>, CommandError> {
        let Some(path) = &args.report else { return Ok(None) };
        if path == Path::new("-") {
            return Err(CommandError::refused(
                "--report needs a file: standard output is for the flow's output",
            ));
        }
        let after_at =
            [&args.input, &args.body].into_iter().flatten().filter_map(|text| text.strip_prefix('@'));
        let named = [&args.inputs, &args.store].into_iter().flatten().map(PathBuf::as_path);
        let mut inputs = source_paths(flow).chain(named).chain(after_at.map(Path::new));
        if inputs.any(|input| is_same_file(input, path)) {
            return Err(CommandError::refused(format!(
                "the report would overwrite {}, which this run reads",
                path.display()
            )));
        }
        let file = File::create(path)
            .map_err(|error| CommandError::refused(format!("cannot write {}: {error}", path.display())))?;
        Ok(Some(Self { path: path.clone(), file, is_batch: args.inputs.is_some() }))
    }

    pub fn write(&mut self, report: &Report) -> Result<(), CommandError> {
        let json =
            if self.is_batch { serde_json::to_string(report) } else { serde_json::to_string_pretty(report) };
        let written =
            json.map_err(io::Error::from).and_then(|json| self.file.write_all((json + "\n").as_bytes()));
        written
            .map_err(|error| CommandError::failed(format!("cannot write {}: {error}", self.path.display())))
    }
}
