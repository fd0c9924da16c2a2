//! Makes untrusted text safe to show on a terminal: labels, file names, lines of a file, and a board's output.

/// The character that is shown in place of a control character.
const REPLACEMENT: &str = "\u{fffd}";
/// The most characters in a line of an error. Our own longest lines, which are lists, stay under this.
const LONGEST_LINE: usize = 2000;
/// How many characters are kept at each end of a line that is longer than [`LONGEST_LINE`].
const KEPT_AT_EACH_END: usize = 200;

/// Replaces the control characters that could drive a terminal. Line feeds and tabs stay.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), REPLACEMENT)
}

/// Replaces every control character, so that a label or a file name cannot start a line.
pub fn one_line(name: &str) -> String {
    name.replace(char::is_control, REPLACEMENT)
}

/// Applies [`one_line`] to each part of `text` between backticks, which is how messages quote names.
pub(crate) fn unbroken_quotes(text: &str) -> String {
    let mut parts: Vec<String> = text.split('`').map(str::to_owned).collect();
    // An odd number of backticks means that a name contains one, so every inner part counts as quoted.
    let are_paired = parts.len() % 2 == 1;
    for at in (1..parts.len() - 1).step_by(if are_paired { 2 } else { 1 }) {
        parts[at] = one_line(&parts[at]);
    }
    parts.join("`")
}

/// Sanitises `text` for an error: removes line breaks from quoted names, and shortens very long lines.
pub(crate) fn for_error(text: &str) -> String {
    unbroken_quotes(text).split('\n').map(shortened).collect::<Vec<_>>().join("\n")
}

/// `line`, with its middle left out if it is longer than [`LONGEST_LINE`].
fn shortened(line: &str) -> String {
    let length = line.chars().count();
    if length <= LONGEST_LINE {
        return line.to_owned();
    }
    let start: String = line.chars().take(KEPT_AT_EACH_END).collect();
    let end: String = line.chars().skip(length - KEPT_AT_EACH_END).collect();
    format!("{start}[{} characters left out]{end}", length - 2 * KEPT_AT_EACH_END)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_disarmed() {
        assert_eq!(printable("a\x1b[2Jb\n"), "a\u{fffd}[2Jb\n");
    }

    #[test]
    fn only_quoted_line_breaks_are_replaced() {
        assert_eq!(for_error("`a\nb` and\n`c\r`\n"), "`a\u{fffd}b` and\n`c\u{fffd}`\n");
        assert_eq!(for_error("`a`\nb`: why\n  more"), "`a`\u{fffd}b`: why\n  more");
        assert_eq!(for_error("one ` tick\nonly"), "one ` tick\nonly");
    }

    #[test]
    fn a_long_line_keeps_its_ends() {
        let ends = "é".repeat(KEPT_AT_EACH_END);
        let text = format!("first\n{ends}{}{ends}\nlast", "x".repeat(5000));
        assert_eq!(for_error(&text), format!("first\n{ends}[5000 characters left out]{ends}\nlast"));
    }
}
