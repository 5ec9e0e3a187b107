//! `stepweave demo`: the example flows against a shop on loopback.

mod files;
mod player;
mod scenarios;
mod server;
mod shop;

use stepweave_draw::RowLimits;
use stepweave_draw::terminal::waterfall;
use stepweave_draw::text::clipped;
use stepweave_file::{Json, Loader};

use self::player::{PlayedRun, Player};
use self::scenarios::SCENARIOS;
use self::shop::Shop;
use crate::args::DemoArgs;
use crate::exit::{CommandError, Exit};
use crate::signals::Signals;
use crate::terminal::{self, FAINT, STRONG};
use crate::{stderr, stdout};

pub async fn demo(args: DemoArgs) -> Result<Exit, CommandError> {
    let (shop, url) = Shop::open()
        .await
        .map_err(|error| CommandError::refused(format!("cannot start the shop: {error}")))?;
    if args.shop {
        let mut signals = Signals::unless_ignored()?;
        stdout::styled(format_args!("{url}\n"))?;
        stderr::info(
            "The shop stays up until Ctrl-C. Set SHOP_URL to its address. Its books are at /books.\n",
        );
        signals.next().await;
        return Ok(Exit::Done);
    }
    let folder = files::write_to_new_folder()?;
    let mut player =
        Player { shop: &shop, loader: Loader::new().env("SHOP_URL", &url), folder: folder.path() };
    let width = terminal::width();
    stdout::styled(format_args!(
        "A small shop is listening at {url}. Every bar below is a real HTTP call to it.\n"
    ))?;
    let mut surprises = 0;
    for (number, scenario) in (1..).zip(SCENARIOS) {
        stdout::styled(format_args!("\n{STRONG}{number}. {}{STRONG:#}\n", scenario.explanation))?;
        let input: Json = scenario.input.parse().map_err(CommandError::failed)?;
        let PlayedRun { report, output } = player.play(scenario, &input).await?;
        stdout::styled(waterfall(&report, width, RowLimits::TERMINAL))?;
        if let Some(output) = output {
            stdout::styled(format_args!(
                "{FAINT}output:{FAINT:#} {}\n",
                clipped(&output.to_string(), width - 8)
            ))?;
        }
        shop.wait_until_idle().await;
        stdout::styled(format_args!(
            "{FAINT}  shop:{FAINT:#} {}\n",
            (scenario.describe_shop)(&shop.state(), &input)
        ))?;
        surprises += usize::from(report.status != scenario.status);
    }
    if args.serve {
        return server::serve(&url, folder.path(), args).await;
    } else if surprises > 0 {
        return Err(CommandError::failed(format!(
            "{surprises} of the runs did not end as described; is this machine very busy?"
        )));
    }
    stdout::styled(
        "\nThe flows are in the repository's examples/. `stepweave demo --serve` serves them, with a dashboard.\n",
    )?;
    Ok(Exit::Done)
}
