//! Regular expressions that are compiled once.

/// Each `{}` in the text stands for what any language has in the field that is named for it.
macro_rules! pattern {
    ($text:literal) => {
        $crate::pattern::pattern!(@compile $text)
    };
    ($text:literal, $($field:ident),+) => {
        $crate::pattern::pattern!(@compile &format!($text, $($crate::language::any(|it| it.$field)),+))
    };
    (@compile $text:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("the pattern is valid"));
        &*COMPILED
    }};
}
pub(crate) use pattern;
