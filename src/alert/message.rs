//! A notification as JSON, as variables and as mail. Names and output stay data in each.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::job::Notification;
use crate::text::printable;

/// In characters. The body has all of it.
const MAX_SUBJECT: usize = 160;

pub(super) struct Message<'a> {
    pub about: &'a Notification,
    pub output: String,
    host: String,
}

impl<'a> Message<'a> {
    pub fn new(about: &'a Notification, output: &[u8]) -> Self {
        let host = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Self {
            about,
            output: String::from_utf8_lossy(output).into(),
            host,
        }
    }

    pub fn json(&self) -> Vec<u8> {
        let Notification {
            id,
            alert,
            event,
            time,
            message,
            job,
            description,
            tags,
            metadata,
            run,
            ..
        } = self.about;
        // Chat services show `text`, and read `<…>` in it as a link or a mention.
        let text = self
            .headline()
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let json = json!({
            "id": id.to_string(), "alert": alert, "event": event, "time": time, "host": self.host, "job": job, "message": message,
            "text": text, "description": description, "tags": tags, "metadata": metadata, "run": run, "output": self.output,
        });
        format!("{json}\n").into()
    }

    pub fn variables(&self) -> [(&'static str, String); 5] {
        let about = self.about;
        [
            ("CRONWARD_ALERT", about.alert.to_string()),
            ("CRONWARD_EVENT", about.event.to_string()),
            (
                "CRONWARD_JOB",
                about.job.as_deref().unwrap_or_default().into(),
            ),
            (
                "CRONWARD_RUN",
                about
                    .run
                    .as_ref()
                    .map(|run| run.id.to_string())
                    .unwrap_or_default(),
            ),
            ("CRONWARD_MESSAGE", printable(&about.message).into()),
        ]
    }

    pub fn mail(&self, to: &[String]) -> Vec<u8> {
        let mut lines = vec![self.headline(), String::new()];
        lines.extend(self.about.description.clone());
        if let Some(run) = &self.about.run {
            lines.push(format!(
                "Run {}, attempt {}, was due at {}.",
                run.id, run.attempt, run.due
            ));
            lines.extend((!self.output.is_empty()).then(|| {
                format!(
                    "Its output ends like this; `cronctl logs {}` has all of it:\n",
                    run.id
                )
            }));
        }
        lines.extend(self.output.lines().map(String::from));
        // Mail servers refuse lines of over 998 bytes.
        let lines = lines.iter().flat_map(|text| text.split('\n'));
        let lines = Vec::from_iter(
            lines.flat_map(|line| pieces(&printable(&line.replace('\t', "    ")), 240)),
        );

        let headers = [
            format!("To: {}", printable(&to.join(", "))),
            format!("Subject: {}", header(&format!("[cronward] {}", self.headline()))),
            format!("X-Cronward-Event: {}", self.about.event),
            "Auto-Submitted: auto-generated\nMIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit".into(),
        ];
        format!("{}\n\n{}\n", headers.join("\n"), lines.join("\n")).into()
    }

    fn headline(&self) -> String {
        printable(&format!("{}: {}", self.host, self.about.message)).into()
    }
}

/// At least one, each of at most `length` characters.
fn pieces(text: &str, length: usize) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    characters
        .chunks(length)
        .map(String::from_iter)
        .chain(text.is_empty().then(String::new))
        .collect()
}

/// Printable text as a header's value, by RFC 2047 unless it is plain.
fn header(text: &str) -> String {
    let text: String = text.chars().take(MAX_SUBJECT).collect();
    if text.is_ascii() && !text.contains("=?") {
        return text;
    }
    pieces(&text, 11)
        .iter()
        .map(|piece| format!("=?UTF-8?B?{}?=", STANDARD.encode(piece)))
        .collect::<Vec<_>>()
        .join("\n ")
}
