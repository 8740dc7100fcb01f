/// The text without what files and shells put around it, and whether that included quotation marks.
pub(crate) fn unwrap(text: &str) -> (&str, bool) {
    let text = trim(text);
    let unquoted =
        ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
    unquoted.map_or((text, false), |inside| (trim(inside), true))
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}
