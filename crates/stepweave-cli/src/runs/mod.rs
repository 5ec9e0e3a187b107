//! `stepweave runs`: finds, shows and acts on a server's stored runs, through its admin address.

mod act;
mod api;
mod bulk;
mod confirm;
mod find;
mod list;
mod outcome;
mod show;

use stepweave_durable::{Action, Resolution};
use stepweave_file::Json;

use self::api::Api;
use crate::args::{FilterArgs, ResolveArgs, RetryArgs, RunsArgs, RunsCommand, SignalArgs, TargetArgs};
use crate::exit::{CommandError, Exit};
use crate::input::{InputText, SizeLimit};

const SIGNAL_SIZE: SizeLimit = SizeLimit { bytes: 256 << 10, name: "signal-size" };
const RESOLVED_VALUE_SIZE: SizeLimit = SizeLimit { bytes: 256 << 10, name: "resolved-value" };

pub async fn runs(RunsArgs { command, server }: RunsArgs) -> Result<Exit, CommandError> {
    let api = &Api::new(&server)?;
    match command {
        RunsCommand::List(args) => list::list(api, &args).await,
        RunsCommand::Show { id } => show::show(api, &id).await,
        RunsCommand::Cancel(target) => act_on(api, &target, &Action::Cancel, false).await,
        RunsCommand::Discard(target) => act_on(api, &target, &Action::Discard, false).await,
        RunsCommand::Retry(RetryArgs { target, resend }) => {
            act_on(api, &target, &Action::Retry, resend).await
        }
        RunsCommand::Signal(SignalArgs { id, name, value, options }) => {
            let json = read_json("the value", &value, SIGNAL_SIZE)?;
            act::act(api, &id, &Action::Signal { name, json }, &options).await
        }
        RunsCommand::Resolve(ResolveArgs { id, step, applied, options, .. }) => {
            let resolution = match applied {
                Some(value) => Resolution::Applied(read_json("--applied", &value, RESOLVED_VALUE_SIZE)?),
                None => Resolution::NotApplied,
            };
            act::act(api, &id, &Action::Resolve { step, resolution }, &options).await
        }
    }
}

async fn act_on(api: &Api, target: &TargetArgs, action: &Action, resend: bool) -> Result<Exit, CommandError> {
    match &target.id {
        Some(id) => act::act(api, id, action, &target.options).await,
        None if target.all || target.filter != FilterArgs::default() => {
            bulk::act(api, target, action, resend).await
        }
        None => Err(CommandError::refused(format!(
            "say which runs to {}: give an ID, a filter such as --flow or --status, or --all",
            action.kind()
        ))),
    }
}

fn read_json(name: &str, argument: &str, limit: SizeLimit) -> Result<String, CommandError> {
    let InputText { origin, text } = InputText::from_argument(name, argument, limit)?;
    match text.parse::<Json>() {
        Ok(_) => Ok(text),
        Err(error) => {
            let help = r#"text needs quotes of its own, as in '"yes"'"#;
            Err(CommandError::refused(format!("{origin} is not JSON: {error}; {help}")))
        }
    }
}
