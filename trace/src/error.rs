//! Why an input gives no report.

/// A problem, and the file or folder that has it.
#[derive(Debug, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct Error {
    /// The input, as the user named it.
    pub name: String,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What can be wrong with an input.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// It cannot be opened or read.
    #[error("cannot read it: {0}")]
    Io(std::io::Error),
    /// It has no bytes, or only white space.
    #[error("the file is empty")]
    Empty,
    /// It is in no known format. The text says what it looks like instead.
    #[error("not a trace: {0}")]
    NotATrace(String),
    /// It is a trace, of the host alone. The text says what it holds, and how to record a device.
    #[error("the trace has no GPU events: {0}")]
    NoGpuEvents(String),
    /// It is in a known format, but cannot be understood. The text names the place and the cause.
    #[error("{0}")]
    Malformed(String),
    /// It is past one of the [`limits`](crate::limits), which the text states.
    #[error("{0}")]
    TooLarge(String),
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        // A reader that enforces a limit can only report it through `io::Error`.
        error.downcast::<Self>().unwrap_or_else(Self::Io)
    }
}

impl Problem {
    /// Whether the input has nothing to analyse, so that a folder's other files can go on without it.
    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Empty | Self::NotATrace(_) | Self::NoGpuEvents(_))
    }

    /// Names the input that has this problem.
    pub fn of(self, name: impl Into<String>) -> Error {
        Error { name: name.into(), problem: self }
    }
}
