//! What the `edit` tool does to a text. An approver's diff is made by the same code.

/// The text after an edit. The error tells the model how to repair the call.
pub(crate) fn replaced(text: &str, old: &str, new: &str, all: bool) -> Result<String, String> {
    // A model writes plain newlines, whatever the file has.
    let in_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let (old, new) = if text.contains("\r\n") && text.contains(&in_crlf(old)) {
        (in_crlf(old), in_crlf(new))
    } else {
        (old.to_owned(), new.to_owned())
    };
    match text.matches(&old).count() {
        _ if old.is_empty() => Err("old_string is empty; use the write tool to make a file".into()),
        0 => Err("old_string is not in the file; read the file, and copy the text exactly".into()),
        count if count > 1 && !all => {
            Err(format!("old_string occurs {count} times; add surrounding lines to it, or set replace_all"))
        }
        count if count.saturating_mul(new.len()) > 64 << 20 => {
            Err("the file would grow by more than 64 MiB; make a smaller edit".into())
        }
        _ => Ok(text.replace(&old, &new)),
    }
}
