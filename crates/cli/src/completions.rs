//! `tidepool completions`

use super::output;

pub fn run(shell: clap_complete::Shell, mut program: clap::Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "tidepool", &mut script);
    output::print(&String::from_utf8(script)?).map(drop)
}
