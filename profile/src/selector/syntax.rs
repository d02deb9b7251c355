//! The grammar of selectors.

use super::{Operator, Selector, SelectorError};
use crate::Labels;

/// Gives each condition to `accept`, whose complaint is then placed at that condition.
pub(super) fn parse(
    text: &str,
    mut accept: impl FnMut(String, Operator, String) -> Result<(), String>,
) -> Result<(), SelectorError> {
    let mut cursor = Cursor { text, rest: text };
    if text.len() > Selector::MAX_BYTES {
        let limit = Selector::MAX_BYTES;
        return Err(cursor.error(format!("it is longer than {limit} bytes; shorten it")));
    }
    let braced = cursor.eat("{");
    let at_end = |cursor: &mut Cursor| if braced { cursor.eat("}") } else { cursor.is_spent() };
    while !at_end(&mut cursor) {
        let start = cursor;
        let (name, operator, value) = (cursor.name()?, cursor.operator()?, cursor.value()?);
        accept(name, operator, value).map_err(|problem| start.error(problem))?;
        if at_end(&mut cursor) {
            break;
        }
        if !cursor.eat(",") {
            return Err(cursor.error(if braced {
                "expected a comma or }"
            } else {
                "expected a comma"
            }));
        }
    }
    if cursor.is_spent() {
        Ok(())
    } else {
        Err(cursor.error("remove the text after the closing }"))
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Cursor<'_> {
    fn error(self, problem: impl Into<String>) -> SelectorError {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        SelectorError { position, problem: problem.into() }
    }

    fn is_spent(&mut self) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.is_empty()
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn name(&mut self) -> Result<String, SelectorError> {
        let end = self.rest.find(|c: char| c.is_whitespace() || "=!~,{}\"'`".contains(c));
        let (name, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        if name.is_empty() {
            return Err(self.error(r#"expected a label name, as in {service="train"}"#));
        }
        Labels::check_name(name).map_err(|error| self.error(error.to_string()))?;
        self.rest = rest;
        Ok(name.to_owned())
    }

    fn operator(&mut self) -> Result<Operator, SelectorError> {
        [Operator::Matches, Operator::NotMatches, Operator::NotEqual, Operator::Equal]
            .into_iter()
            .find(|operator| self.eat(operator.symbol()))
            .ok_or_else(|| self.error(r#"expected =, !=, =~ or !~, as in {service="train"}"#))
    }

    fn value(&mut self) -> Result<String, SelectorError> {
        self.rest = self.rest.trim_start();
        let start = *self;
        let Some(quote @ ('"' | '\'' | '`')) = self.next() else {
            return Err(
                start.error(r#"expected a value in quotes; in a shell, write '{service="train"}'"#)
            );
        };
        let mut value = String::new();
        loop {
            let here = *self;
            match self.next().ok_or_else(|| start.error("this value has no closing quote"))? {
                next if next == quote => return Ok(value),
                '\\' if quote != '`' => value.push(self.escape().ok_or_else(|| {
                    here.error("unknown escape; double the backslash, or quote with backticks")
                })?),
                next => value.push(next),
            }
        }
    }

    /// Prometheus's escapes, but for octal ones, which clash with the `\0` that [`Labels`] display.
    fn escape(&mut self) -> Option<char> {
        match self.next()? {
            plain @ ('\\' | '"' | '\'') => Some(plain),
            'x' => self.code_point(2, 16).filter(char::is_ascii),
            'u' if self.rest.starts_with('{') => {
                self.next();
                let code_point = self.code_point(self.rest.find('}')?, 16);
                self.next().and(code_point)
            }
            'u' => self.code_point(4, 16),
            'U' => self.code_point(8, 16),
            letter => "0abfnrtv".find(letter).map(|at| b"\0\x07\x08\x0c\n\r\t\x0b"[at].into()),
        }
    }

    fn code_point(&mut self, digits: usize, radix: u32) -> Option<char> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        let code_point = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
        self.rest = rest;
        Some(code_point)
    }
}
