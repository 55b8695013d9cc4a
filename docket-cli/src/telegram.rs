//! `docket telegram`.

use std::time::Duration;

use docket_runtime::channel::Telegram;
use docket_runtime::{Home, Runtime};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::input;
use crate::interrupt::unless_interrupted;
use crate::output::{Output, plain};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Link a person's Telegram account, with a one-time code
    ///
    /// Make a bot with @BotFather, and put its token in DOCKET_TELEGRAM_TOKEN first.
    Pair {
        /// The name under which they answer [default: yours]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<String>,
    },
    /// List the people who are paired
    List,
    /// Stop a person from answering on Telegram
    Unpair { name: String },
}

impl Command {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let runtime = input::runtime(home)?;
        let person = runtime.config().approvers.at_terminal();
        match self {
            Self::Pair { name } => {
                unless_interrupted(pair(&runtime, &name.unwrap_or(person), output)).await??
            }
            Self::List => {
                for paired in Telegram::paired(&runtime)? {
                    output.result(&paired, || {
                        format!("{:20}  user {}, in chat {}", plain(&paired.name), paired.user, paired.chat)
                    });
                }
            }
            Self::Unpair { name } => match Telegram::unpair(&runtime, &name, &person).await? {
                0 => {
                    return Err(Failure::no(
                        "nobody is paired under that name; `docket telegram list` shows who is",
                    ));
                }
                ended => output.result(&json!({"name": name, "unpaired": ended}), || "Unpaired."),
            },
        }
        Ok(Exit::Done)
    }
}

async fn pair(runtime: &Runtime, name: &str, output: &mut Output) -> Result<(), Failure> {
    let telegram = Telegram::from_env(runtime)?.ok_or_else(|| {
        Failure::trouble("make a bot with @BotFather, and put its token in DOCKET_TELEGRAM_TOKEN")
    })?;
    let pairing = telegram.invite(name).await?;
    output.result(&pairing, || {
        format!(
            "Open {}\nor send the bot this, alone or in a group: /start {}\nWaiting for ten minutes…",
            pairing.link, pairing.code
        )
    });
    output.flush();
    // If `docket serve` is running, this stands by, and that takes the code.
    let bot = tokio::spawn(telegram.clone().run());
    let paired = loop {
        match telegram.accepted(&pairing)? {
            Some(paired) => break paired,
            None if jiff::Timestamp::now() > pairing.expires_at => {
                return Err(Failure::no("the code has expired; run this again"));
            }
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    // Time for the bot to say so in the chat.
    tokio::time::sleep(Duration::from_secs(1)).await;
    bot.abort();
    output.result(&paired, || {
        format!(
            "Paired: Telegram user {} answers as {}. Keep `docket serve` running to get requests there.",
            paired.user,
            plain(&paired.name)
        )
    });
    Ok(())
}
