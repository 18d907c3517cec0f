//! Man pages and shell completions, drawn from a command's own definition so that they keep up.

use std::path::Path;
use std::{fs, io};

use clap::Command;
use clap_complete::Shell;

/// Writes them below `share`, where `man` and the shells look in a directory such as `/usr/share`.
pub fn write_manuals(command: Command, share: &Path) -> io::Result<()> {
    write_files(command, share).map_err(|error| {
        let why =
            format!("cannot write below {}: {error}; name a writable directory", share.display());
        io::Error::new(error.kind(), why)
    })
}

fn write_files(mut command: Command, share: &Path) -> io::Result<()> {
    let directory = |path| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    clap_mangen::generate_to(command.clone(), directory("man/man1")?)?;
    let name = command.get_name().to_owned();
    for (shell, path, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        fs::write(directory(path)?.join(file), script)?;
    }
    Ok(())
}
