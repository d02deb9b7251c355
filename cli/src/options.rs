//! Makes every option of every subcommand a variable and a key in the config file as well.
//!
//! A flag beats `WARPWATCH_<OPTION>`, which beats a key in the subcommand's own table, which beats
//! a key at the top of the file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use toml::{Table, Value};

use crate::output::usage;

/// Subcommands that stand in for a server, and so take the keys that they share from its table.
const HEIRS: [(&str, &str); 2] = [("test-alert", "up"), ("test-alert", "server")];
/// Arguments that each say what a subcommand works on, so that one takes the place of another.
const SUBJECTS: [(&str, &[&str]); 2] =
    [("capture", &["selector", "pid", "url", "write_library"]), ("dump", &["selector", "pid"])];

/// Reads the command line. It prints help or the version, and exits, when asked to.
pub fn parse<T: Parser>() -> Result<T> {
    let mut command = with_variables(T::command());
    let first_look = command.clone().ignore_errors(true).try_get_matches().ok();
    let path =
        first_look.as_ref().and_then(|matches| matches.get_one::<PathBuf>("config").cloned());
    if let Some(path) = &path {
        command = with_file(command, path)
            .map_err(|error| usage(format!("{}: {error}", path.display())))?;
    }
    if let Some((name, given)) = first_look.as_ref().and_then(ArgMatches::subcommand) {
        drop_beaten_subjects(&mut command, name, given);
    }
    let parsed = command.try_get_matches().and_then(|matches| T::from_arg_matches(&matches));
    parsed.map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => usage(one_line(&error)),
    })
}

/// Lets a selector on the command line beat `WARPWATCH_PID`, say, and not conflict with it.
fn drop_beaten_subjects(command: &mut Command, name: &str, given: &ArgMatches) {
    let Some((_, ids)) = SUBJECTS.iter().find(|(owner, _)| *owner == name) else { return };
    let Some(subcommand) = command.find_subcommand_mut(name) else { return };
    let strongest = ids.iter().filter_map(|id| given.value_source(id)).max();
    *subcommand = subcommand.clone().mut_args(|arg| {
        let id = arg.get_id().as_str();
        let is_beaten = ids.contains(&id) && given.value_source(id) < strongest;
        if is_beaten { arg.env(None).default_value(None) } else { arg }
    });
}

/// Clap's message and tips, without the usage text after them.
fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs: Vec<_> = (text.trim_start_matches("error: ").split("\n\n"))
        .take_while(|paragraph| {
            !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more")
        })
        .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "))
        .collect();
    let line = paragraphs.join("; ");
    if line.contains("; ") { line } else { format!("{line}; see --help") }
}

fn with_variables(command: Command) -> Command {
    command.mut_subcommands(with_variables).mut_args(|arg| {
        let Some(long) = arg.get_long() else { return arg };
        let name = format!("WARPWATCH_{}", long.to_uppercase().replace('-', "_"));
        // Deployment templates leave variables set but empty.
        if std::env::var_os(&name).is_some_and(|value| value.is_empty()) {
            return arg;
        }
        let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
        let arg = arg.env(name).hide_env_values(true);
        if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg }
    })
}

fn with_file(command: Command, path: &Path) -> Result<Command> {
    let text = std::fs::read_to_string(path)?;
    match text.parse::<Table>() {
        Ok(table) => with_table(command, &table),
        Err(error) => {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = before.split(|byte| *byte == b'\n').count();
            bail!("line {line} is not valid TOML: {}", error.message())
        }
    }
}

fn with_table(mut command: Command, table: &Table) -> Result<Command> {
    let (sections, keys): (Vec<_>, Vec<_>) = table
        .iter()
        .partition(|(key, value)| value.is_table() && command.find_subcommand(key).is_some());
    for (key, value) in keys {
        let (long, known) = (key.replace('_', "-"), longs(&command));
        if !known.contains(&long) {
            bail!("unknown key {key:?}; use one of {}", known.join(", "));
        }
        command = with_default(command, &long, &texts(key, value)?)?;
    }
    for (heir, source) in HEIRS {
        if let (Some(heir), Some(Value::Table(section))) =
            (command.find_subcommand_mut(heir), table.get(source))
        {
            for (key, value) in section {
                *heir = with_default(heir.clone(), &key.replace('_', "-"), &texts(key, value)?)?;
            }
        }
    }
    for (name, section) in sections {
        if let (Some(subcommand), Some(section)) =
            (command.find_subcommand_mut(name), section.as_table())
        {
            *subcommand = with_table(subcommand.clone(), section)?;
        }
    }
    Ok(command)
}

fn longs(command: &Command) -> Vec<String> {
    let own = command.get_arguments().filter_map(Arg::get_long).filter(|long| *long != "config");
    let mut all: Vec<_> =
        own.map(str::to_owned).chain(command.get_subcommands().flat_map(longs)).collect();
    all.sort();
    all.dedup();
    all
}

/// A key's value as it would be written after a flag. A table stands for `name=value` pairs.
fn texts(key: &str, value: &Value) -> Result<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(switch) => Ok(switch.to_string()),
        Value::Datetime(time) => Ok(time.to_string()),
        Value::Array(_) | Value::Table(_) => bail!("the key {key:?} is nested too deeply"),
    };
    match value {
        Value::Array(values) => values.iter().map(text).collect(),
        Value::Table(pairs) => {
            pairs.iter().map(|(name, value)| Ok(format!("{name}={}", text(value)?))).collect()
        }
        value => Ok(vec![text(value)?]),
    }
}

fn with_default(mut command: Command, long: &str, values: &[String]) -> Result<Command> {
    for subcommand in command.get_subcommands_mut() {
        *subcommand = with_default(subcommand.clone(), long, values)?;
    }
    let Some(arg) = command.get_arguments().find(|arg| arg.get_long() == Some(long)) else {
        return Ok(command);
    };
    if values.len() != 1 && !matches!(arg.get_action(), ArgAction::Append) {
        bail!("the key {long:?} takes one value");
    }
    // Help would otherwise show a token from the file.
    Ok(command.mut_args(|arg| {
        if arg.get_long() == Some(long) {
            let shown_in_help = arg.get_action().takes_values();
            arg.required(false).default_values(values).hide_default_value(shown_in_help)
        } else {
            arg
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configured(text: &str) -> Result<Command> {
        let agent = Command::new("agent")
            .arg(Arg::new("server").long("server").required(true))
            .arg(Arg::new("data").long("data-dir"))
            .arg(Arg::new("label").long("label").action(ArgAction::Append))
            .arg(Arg::new("quiet").long("quiet").action(ArgAction::SetTrue));
        with_table(Command::new("warpwatch").subcommand(agent), &text.parse()?)
    }

    #[test]
    fn keys_of_every_shape_fill_options() {
        let text = "server = 'a'\ndata_dir = 'top'\nquiet = true\nlabel = { rack = 7 }\n[agent]\ndata-dir = 'own'";
        let matches = configured(text).unwrap().get_matches_from(["warpwatch", "agent"]);
        let agent = matches.subcommand_matches("agent").unwrap();
        let values = ["server", "data", "label"].map(|id| agent.get_one::<String>(id).unwrap());
        assert_eq!(values, ["a", "own", "rack=7"]);
        assert!(agent.get_flag("quiet"));
    }

    #[test]
    fn a_key_that_would_be_ignored_is_named() {
        for (text, complaint) in [
            ("sever = 'a'", "unknown key \"sever\"; use one of data-dir, label, quiet, server"),
            ("[agent]\nlisten = 'a'", "unknown key \"listen\""),
            ("server = ['a', 'b']", "the key \"server\" takes one value"),
        ] {
            let error = configured(text).unwrap_err().to_string();
            assert!(error.starts_with(complaint), "{error}");
        }
    }
}
