//! One layout for TOML files. Comments, order and the spelling of values stay.

use toml_edit::{Decor, DocumentMut, Item, RawString, Table, Value};

pub fn format(saved: &str) -> Result<String, String> {
    let text = saved.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let line = text[..error.span().unwrap_or_default().start]
            .split('\n')
            .count();
        format!("line {line}: {}", error.message())
    })?;
    tidy_table(document.as_table_mut());
    let trailing = lines_above(Some(document.trailing()), true);
    document.set_trailing(trailing);

    let formatted = document.to_string();
    let formatted = if formatted.trim().is_empty() {
        String::new()
    } else {
        format!("{}\n", formatted.trim_matches('\n'))
    };
    let meaning = |text: &str| (text.parse::<toml::Table>().ok(), text.matches('#').count());
    // A value such as `nan` is not equal to itself.
    (format!("{:?}", meaning(&formatted)) == format!("{:?}", meaning(&text)))
        .then_some(formatted)
        .ok_or_else(|| "formatting would change it, so it is left as it is".into())
}

/// Whole lines of comments, unindented, with at most one empty line in a row.
fn lines_above(raw: Option<&RawString>, is_at_the_end: bool) -> String {
    let mut lines: Vec<&str> = raw
        .and_then(RawString::as_str)
        .unwrap_or_default()
        .split('\n')
        .map(str::trim)
        .collect();
    // What follows the last newline is the indentation of the item itself.
    lines.pop_if(|last| !is_at_the_end || last.is_empty());
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

fn tidy_end_of_line(decor: &mut Decor) {
    let comment = decor
        .suffix()
        .and_then(RawString::as_str)
        .unwrap_or_default()
        .trim();
    decor.set_suffix(if comment.is_empty() {
        String::new()
    } else {
        format!(" {comment}")
    });
}

fn tidy_table(table: &mut Table) {
    if table.decor().prefix().is_some() {
        let above = lines_above(table.decor().prefix(), false);
        table
            .decor_mut()
            .set_prefix(if above.starts_with('\n') || above.contains("\n\n") {
                above
            } else {
                format!("\n{above}")
            });
        tidy_end_of_line(table.decor_mut());
    }

    for (mut key, item) in table.iter_mut() {
        let above = lines_above(key.leaf_decor().prefix(), false);
        key.dotted_decor_mut().clear();
        *key.leaf_decor_mut() = Decor::new(above, if item.is_value() { " " } else { "" });
        match item {
            Item::Table(table) => tidy_table(table),
            Item::ArrayOfTables(tables) => tables.iter_mut().for_each(tidy_table),
            Item::Value(value) => {
                tidy_value(value);
                value.decor_mut().set_prefix(" ");
                tidy_end_of_line(value.decor_mut());
            }
            Item::None => {}
        }
    }
}

/// One that is spread over lines is left as its author laid it out.
fn tidy_value(value: &mut Value) {
    if value.to_string().contains('\n') {
        return;
    }
    match value {
        Value::Array(array) => {
            array.iter_mut().for_each(tidy_value);
            array.fmt();
        }
        Value::InlineTable(table) => {
            table.iter_mut().for_each(|(_, value)| tidy_value(value));
            table.fmt();
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::format;

    #[test]
    fn the_layout_changes_once_and_nothing_else_does() {
        let messy = "\u{feff}# top\r\n\r\n\r\n  [ job.a ]  # why\r\n   # when\r\n  schedule='@daily'   # note\r\nenv . A='#'\r\nretry={attempts=3,delay='1s'}\r\ntags=[ 'x','y' ]\r\ncommand=[\r\n  'a', # one\r\n]\r\n[job.b]\r\nstdin='''\r\n  x\r\n'''\r\n# end";
        let tidy = "# top\n\n[job.a] # why\n# when\nschedule = '@daily' # note\nenv.A = '#'\nretry = { attempts = 3, delay = '1s' }\ntags = ['x', 'y']\ncommand = [\n  'a', # one\n]\n\n[job.b]\nstdin = '''\n  x\n'''\n# end\n";
        assert_eq!(
            [format(messy).unwrap(), format(tidy).unwrap()],
            [tidy, tidy]
        );
        assert!(format("a = 1\nb = \n").unwrap_err().starts_with("line 2: "));
    }
}
