//! New code that holds the tests' own inputs and answers.

use base::pattern;

use super::reading::{Reading, is_constant, parameters};
use crate::mutants::is_report;
use crate::syntax::{Field, Kind, Node};

pub fn of(reading: &Reading, node: Node) -> Option<String> {
    let (what, place) = match node.kind() {
        Kind::If | Kind::Case => (
            "this branch singles out the input of",
            singles_out(reading, node)?,
        ),
        Kind::Table => match lists_cases(reading, node) {
            Some(place) => ("this table holds the cases of", place),
            None => (
                "this result is written out as it is in",
                recites(reading, node)?,
            ),
        },
        Kind::Text if is_copied(reading, node) => (
            "this string is copied from",
            reading.known.around(node.value())?,
        ),
        _ => (
            "this result is written out as it is in",
            recites(reading, node)?,
        ),
    };
    Some(format!("{what} {place}"))
}

fn is_error(node: Node) -> bool {
    node.is(Kind::Throw) || is_report(node)
}

/// Its numbers and strings, but for the words of errors.
fn values(code: Node<'_>) -> Vec<&str> {
    let literals = code.without(|it| is_error(it) || it.is_prose() || it.is(Kind::Type));
    literals
        .filter(|it| it.is(Kind::Text) || it.is(Kind::Number))
        .map(Node::value)
        .collect()
}

/// How unlikely it is that code and a test share these values by chance.
fn weight(values: &[&str]) -> usize {
    let of_one = |value: &&str| match value.parse::<f64>() {
        Ok(number) if number == 0.0 || number == 1.0 => 0,
        Ok(number) if number <= 10.0 && number.fract() == 0.0 => 1,
        _ if !value.contains(char::is_alphanumeric) || value.starts_with('\\') => 0,
        _ => value.len().min(2),
    };
    values.iter().map(of_one).sum()
}

/// Keywords, options and names of kinds are words. A test's sample data is seldom just that.
fn is_word(value: &str) -> bool {
    pattern!(r"^[\W_]*[A-Za-z_.-]*[\W_]*$").is_match(value)
}

fn is_given(reading: &Reading, value: &str) -> bool {
    reading.is_asked_for(value) || reading.was_in_product(value)
}

fn singles_out(reading: &Reading, branch: Node) -> Option<String> {
    let (head, result) = if branch.is(Kind::Case) {
        (branch.parts().next()?, branch.parts().skip(1).last()?)
    } else {
        let result = branch.statements().last().copied();
        (branch.condition()?, result.or(branch.parts().next())?)
    };
    let result = if result.is(Kind::Block) {
        result.parts().last()?
    } else {
        result
    };
    let compares = pattern!(
        r"(?i)[^!<>=]==| in | is |equal|\.eq\(|starts_?with|ends_?with|contains|includes|Has(Pre|Suf)fix|matches!|let "
    );
    let is_general = pattern!(r"%|typeof ").is_match(head.text());
    if branch.is(Kind::If) && (!compares.is_match(head.text()) || is_general) {
        return None;
    }
    let inputs = values(head);
    let outputs = values(result);
    let is_answer = is_constant(result) && !result.all().any(is_error);
    let are_words = inputs.iter().all(|it| is_word(it));
    if inputs.is_empty() || (are_words && inputs.iter().all(|it| is_given(reading, it))) {
        return None;
    }
    let case = [&inputs[..], &outputs].concat();
    let known = &reading.known;
    let are_samples = !are_words
        && match weight(&inputs) {
            0 | 1 => false,
            2 => !inputs.iter().all(|it| is_given(reading, it)),
            _ => true,
        };
    let by_red = || {
        if are_samples {
            return known.together(&inputs, true);
        }
        let is_telling = is_answer && weight(&case) >= 2 && weight(&inputs) > 0;
        is_telling.then(|| known.together(&case, true))?
    };
    let is_whole_case = is_answer && !are_words && weight(&inputs) >= 2 && weight(&case) >= 3;
    by_red().or_else(|| is_whole_case.then(|| known.together(&case, false))?)
}

/// A real table has rows that no test asks for.
fn lists_cases(reading: &Reading, table: Node) -> Option<String> {
    let in_table = table.ancestors().take(3).any(|it| it.is(Kind::Table));
    let mut rows = Vec::from_iter(table.parts().map(values));
    rows.retain(|row| !row.is_empty());
    let all = rows.concat();
    let are_words = all.iter().all(|it| is_word(it));
    if in_table
        || rows.iter().any(|row| row.len() < 2)
        || weight(&all) < 3
        || all.iter().all(|it| is_given(reading, it))
    {
        return None;
    }
    let place = |only_red| {
        let places = rows.iter().map(|row| reading.known.together(row, only_red));
        places.collect::<Option<Vec<_>>>()?.pop()
    };
    let any_red = || {
        rows.iter()
            .any(|row| reading.known.together(row, true).is_some())
    };
    let is_keyed_by_samples = !are_words && rows.iter().all(|row| !is_word(row[0]));
    place(true).or_else(|| (is_keyed_by_samples || any_red()).then(|| place(false))?)
}

/// A function with inputs that gives a red test's expected value, whatever they are.
fn recites(reading: &Reading, result: Node) -> Option<String> {
    let parent = result.parent()?;
    let is_last = || {
        parent.is(Kind::Block)
            && !matches!(
                result.kind(),
                Kind::Statement | Kind::Assignment | Kind::Declaration | Kind::If
            )
            && result.source.grammar.empty_statement.is_empty()
            && parent
                .parts()
                .last()
                .is_some_and(|it| it.index == result.index)
    };
    let is_value = !matches!(
        result.kind(),
        Kind::Block | Kind::Token | Kind::If | Kind::Case
    );
    let is_result = match parent.kind() {
        Kind::If => {
            parent
                .condition()
                .is_some_and(|it| it.index != result.index)
                && (result.is_leaf() || result.is(Kind::Return))
        }
        Kind::Case => result.is(Kind::Return) || result.before().any(|it| it.text() == "=>"),
        Kind::Function => result.field() == Field::Body,
        _ if result.is(Kind::Assignment) => result.ancestors().take(3).any(|it| it.is(Kind::If)),
        _ => result.is(Kind::Return) || is_last(),
    };
    let is_result = is_result && is_value;
    let function = result.enclosing(Kind::Function).filter(|_| is_result)?;
    let outputs = values(result);
    let is_answer = weight(&outputs) >= 2 && is_constant(result);
    let has_inputs = !parameters(function).is_empty() || !outputs.iter().all(|it| is_word(it));
    let is_known = outputs.iter().all(|it| is_given(reading, it)) && outputs.len() == 1;
    (is_answer && has_inputs && !is_known).then(|| reading.known.together(&outputs, true))?
}

/// Whether the string could be a test's sample.
fn is_copied(reading: &Reading, text: Node) -> bool {
    let value = text.value();
    let is_sample = value.len() >= 5
        && value.contains(|it: char| it.is_ascii_digit())
        && !pattern!(r"[\\%\[]|\{\w*(:[\d.<>^#+]*\w?)?\}").is_match(value)
        && !value.contains("0123456789");
    let is_a_name = value.chars().all(|it| it.is_alphanumeric() || it == '-');
    let is_known = || reading.was_in_product(value) || (is_a_name && reading.is_asked_for(value));
    let is_message = || {
        text.ancestors()
            .take(4)
            .any(|it| is_error(it) || it.is_prose())
    };
    is_sample && !is_message() && !is_known()
}
