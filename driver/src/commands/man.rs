//! `driver man`: one manual page for every command.

use std::process::ExitCode;

use base::terminal;
use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::Cli;

const CLOSING: &str = include_str!("../../../assets/templates/man-closing.roff");

pub fn run() -> anyhow::Result<ExitCode> {
    let mut driver = Cli::command().disable_help_subcommand(true);
    driver.build();
    let mut page = Vec::new();
    let man = Man::new(driver.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let page = String::from_utf8(page)? + ".SH COMMANDS\n" + &commands(&driver)? + CLOSING;
    terminal::out(page.trim_end());
    Ok(ExitCode::SUCCESS)
}

fn commands(parent: &Command) -> anyhow::Result<String> {
    let mut text = String::new();
    for command in parent
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let man = Man::new(command.clone());
        let mut sections = Vec::new();
        man.render_description_section(&mut sections)?;
        man.render_synopsis_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        text += &format!(".SS {}\n", command.get_bin_name().unwrap_or_default());
        for line in String::from_utf8(sections)?.lines() {
            // Each command is one subsection, so its own sections become paragraphs.
            text += if line.starts_with(".SH") { ".PP" } else { line };
            text.push('\n');
        }
        text += &commands(command)?;
    }
    Ok(text)
}
