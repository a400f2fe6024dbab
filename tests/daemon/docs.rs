//! The manuals say what the code does. `UPDATE_DOCS=1 cargo test docs` rewrites their generated parts.

use std::fs;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use cronward::config::{self, Context, HostId};
use cronward::job::{KEYS, Key, Layer, Settings};
use cronward::schedule::Zones;

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Compares the lines between the file's "begin generated" and "end generated" comments.
fn holds(path: &str, generated: &str) {
    let generated = &if path.starts_with("man/") {
        wrapped(generated)
    } else {
        generated.into()
    };
    let text = fs::read_to_string(project(path)).unwrap();
    let begin = text.find("begin generated").unwrap();
    let start = begin + text[begin..].find('\n').unwrap() + 1;
    let end = text[..text.find("end generated").unwrap()]
        .rfind('\n')
        .unwrap()
        + 1;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(
            project(path),
            [&text[..start], generated, &text[end..]].concat(),
        )
        .unwrap();
    } else {
        assert!(
            &text[start..end] == generated,
            "{path} is out of date; run UPDATE_DOCS=1 cargo test docs"
        );
    }
}

/// Lines of at most 80 bytes. The line after `.TP` is a tag, and has to stay one.
fn wrapped(page: &str) -> String {
    let mut out = String::new();
    for line in page.lines() {
        let (is_tag, mut column) = (out.ends_with(".TP\n"), 0);
        for word in line.split(' ') {
            if column > 0 && column + word.len() > 76 {
                out += if is_tag { " \\\n" } else { "\n" };
                out += if word.starts_with('.') { "\\&" } else { "" };
                column = 0;
            } else if column > 0 {
                out.push(' ');
            }
            out += word;
            column += word.len() + 1;
        }
        out.push('\n');
    }
    out
}

/// Text for a manual page, with `code` in bold.
fn roff(text: &str) -> String {
    let text = text
        .replace('\\', "\\e")
        .replace('-', "\\-")
        .replace('\'', "\\(aq");
    let parts = text.split('`').enumerate();
    parts
        .map(|(index, part)| {
            if index % 2 == 1 {
                format!("\\fB{part}\\fR")
            } else {
                part.into()
            }
        })
        .collect()
}

fn options(command: &clap::Command) -> String {
    let describe = |argument: &clap::Arg| {
        let flags = [
            argument.get_short().map(|short| format!("`-{short}`")),
            argument.get_long().map(|long| format!("`--{long}`")),
        ];
        let value = argument
            .get_value_names()
            .filter(|_| argument.get_action().takes_values())
            .map(|names| names[0].to_string());
        let name = [
            Some(flags.into_iter().flatten().collect::<Vec<_>>().join(", ")),
            value,
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");

        let mut help = format!("{}.", argument.get_help().unwrap());
        for value in argument.get_possible_values() {
            help.extend(
                value
                    .get_help()
                    .map(|meaning| format!("\n`{}`: {meaning}.", value.get_name())),
            );
        }
        help.extend(
            argument
                .get_default_values()
                .first()
                .filter(|_| argument.get_action().takes_values())
                .map(|value| format!("\nThe default is {}.", value.display())),
        );
        help.extend(
            argument
                .get_env()
                .map(|variable| format!("\nAlso `{}`.", variable.display())),
        );
        format!(".TP\n{}\n{}\n", roff(name.trim()), roff(&help))
    };
    let is_own = |argument: &&clap::Arg| {
        !argument.is_hide_set()
            && argument.get_id() != "help"
            && argument.get_id() != "version"
            && (!argument.is_global_set() || command.get_version().is_some())
    };
    command
        .get_arguments()
        .filter(is_own)
        .map(describe)
        .collect()
}

#[test]
fn the_pages_of_the_programs_list_their_commands_and_options() {
    holds(
        "man/cronward.8",
        &options(&cronward::daemon::Options::command()),
    );

    holds(
        "man/cronward-web.8",
        &options(&cronward::web::Options::command()),
    );
    holds(
        "man/cronward-fleet.8",
        &options(&cronward::fleet::Options::command()),
    );
    holds(
        "man/crontab.1",
        &options(&cronward::cli::crontab::Arguments::command()),
    );

    let mut cronctl = cronward::cli::Arguments::command().disable_help_subcommand(true);
    cronctl.build();
    let describe = |command: &clap::Command| {
        let section = |name: String, command: &clap::Command| {
            format!(
                ".SS {name}\n{}.\n{}",
                roff(&command.get_about().unwrap().to_string()),
                options(command)
            )
        };
        let within = command.get_subcommands().map(|inner| {
            section(
                format!("{} {}", command.get_name(), inner.get_name()),
                inner,
            )
        });
        within
            .reduce(|all, next| all + &next)
            .unwrap_or_else(|| section(command.get_name().into(), command))
    };
    holds(
        "man/cronctl.1",
        &format!(
            "{}.SH COMMANDS\n{}",
            options(&cronctl),
            cronctl.get_subcommands().map(describe).collect::<String>()
        ),
    );
}

#[test]
fn the_references_list_every_key() {
    let defaults = Settings::default().values();
    let default = |key: &Key| {
        let value = defaults
            .iter()
            .find(|(name, _)| *name == key.name)?
            .1
            .to_string();
        (!["null", "[]", "{}", "\"\""].contains(&value.as_str())).then(|| format!("`{value}`"))
    };

    let row = |key: &Key| {
        format!(
            "| `{}` | {} | {} | `{}` |\n",
            key.name,
            default(key).unwrap_or_default(),
            key.meaning,
            key.example
        )
    };
    holds(
        "docs/jobs.md",
        &format!(
            "| Key | Default | Meaning | Example |\n|---|---|---|---|\n{}",
            KEYS.iter().map(row).collect::<String>()
        ),
    );

    let entry = |key: &Key| {
        let default = default(key).map_or(String::new(), |default| {
            format!("\nThe default is {default}.")
        });
        format!(
            ".TP\n{}\n",
            roff(&format!(
                "`{}` = {}\n{}{default}",
                key.name, key.example, key.meaning
            ))
        )
    };
    let host_entry = |(table, key, example, meaning): (&str, &str, &str, &str)| {
        let table = if table.is_empty() {
            String::new()
        } else {
            format!("[{table}] ")
        };
        format!(
            ".TP\n{}\n",
            roff(&format!("{table}`{key}` = {example}\n{meaning}"))
        )
    };
    holds(
        "man/cronward.toml.5",
        &format!(
            "{}.SH HOST SETTINGS\n{}",
            KEYS.iter().map(entry).collect::<String>(),
            config::HOST_KEYS.map(host_entry).concat()
        ),
    );
}

#[test]
fn every_example_is_valid() {
    let context = &mut Context {
        zones: &mut Zones::default(),
        host: HostId::default(),
        account_exists: &mut |_, _| true,
    };
    let in_folder = |folder| {
        fs::read_dir(project(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let mut examples = Vec::new();
    for path in in_folder("docs")
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain(in_folder("etc/examples"))
        .chain([project("README.md"), project("etc/cronward.toml")])
    {
        let text = fs::read_to_string(&path).unwrap();
        let blocks: Vec<String> = match path.extension().unwrap().to_str() {
            Some("md") => text
                .split("```toml\n")
                .skip(1)
                .map(|block| block.split("```").next().unwrap().into())
                .collect(),
            // With the settings that are commented out switched on.
            _ => vec![
                text.lines()
                    .map(|line| {
                        line.strip_prefix('#')
                            .filter(|rest| !rest.starts_with(' '))
                            .unwrap_or(line)
                            .to_owned()
                            + "\n"
                    })
                    .collect(),
            ],
        };
        examples.extend(blocks.into_iter().map(|block| (path.clone(), block)));
    }

    assert!(examples.len() >= 6);
    for (path, text) in examples {
        let diagnostics = match ["job", "override", "pool", "calendar", "alert"]
            .iter()
            .any(|table| text.contains(&format!("[{table}.")))
        {
            true => {
                config::read_job_file(&path, text.as_bytes(), &Layer::default(), context)
                    .diagnostics
            }
            false => config::read_host_settings(&path, text.as_bytes(), context).diagnostics,
        };
        assert_eq!(diagnostics, []);
    }
}

#[test]
fn each_recipe_of_the_cookbook_loads_as_it_stands() {
    let cookbook = fs::read_to_string(project("docs/cookbook.md")).unwrap();
    let recipes: Vec<&str> = cookbook
        .split("```toml\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect();
    assert_eq!(recipes.len(), 6);
    for recipe in recipes {
        let host = crate::harness::Host::new();
        host.write(crate::harness::JOBS, recipe);
        host.chmod(crate::harness::JOBS, 0o600);
        // Its programs are the reader's own.
        let is_about_a_program = |message: &str| {
            message.ends_with("which does not exist") || message.ends_with("not on its PATH")
        };
        for problem in host.json(&["check"])["problems"].as_array().unwrap() {
            assert!(
                is_about_a_program(problem["message"].as_str().unwrap()),
                "{problem}"
            );
        }
    }
}
