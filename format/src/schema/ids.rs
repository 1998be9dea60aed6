//! Numbers that name things.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// A process id, in the recorder's PID namespace.
    Pid;
    /// A thread id, in the recorder's PID namespace.
    Tid;
    /// A CPU's number.
    Cpu;
    /// The position of a [`Module`](crate::Module) in its segment.
    ModuleId;
    /// The position of a [`Symbol`](crate::Symbol) in its segment.
    SymbolId;
    /// The position of a [`Frame`](crate::Frame) in its segment.
    FrameId;
    /// The position of a [`Stack`](crate::Stack) in its segment.
    StackId;
    /// A place where one thread waits. The number holds within its segment.
    SiteId;
}

impl Pid {
    /// The thread that the process began with.
    pub fn leader(self) -> Tid {
        Tid(self.0)
    }
}

/// The text is no process or thread id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an id is a whole number above 0; separate several with commas")]
pub struct ParseIdError;

fn parse_task_id(text: &str) -> Result<u32, ParseIdError> {
    // The kernel takes ids as `int`, where 0 means "myself" and -1 "everyone".
    let id = text.trim().parse::<i32>().ok().filter(|&id| id > 0);
    id.map(i32::unsigned_abs).ok_or(ParseIdError)
}

impl FromStr for Pid {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        parse_task_id(text).map(Self)
    }
}

impl FromStr for Tid {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        parse_task_id(text).map(Self)
    }
}

/// One or more ids. It parses from `12,34`, and from what `pidof` and `pgrep` print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdList<Id>(pub Vec<Id>);

impl<Id: FromStr<Err = ParseIdError>> FromStr for IdList<Id> {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let words = text.split(',').flat_map(str::split_whitespace);
        let ids: Vec<Id> = words.map(str::parse).collect::<Result<_, _>>()?;
        // A `pidof` that found nothing must not come to mean "everything".
        if ids.is_empty() { Err(ParseIdError) } else { Ok(Self(ids)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_parses_as_people_and_programs_write_it() {
        for text in ["12,34", "12, 34", "12 34", "12\n34\n", " 12 ,34,"] {
            assert_eq!(text.parse(), Ok(IdList(vec![Pid(12), Pid(34)])), "{text:?}");
        }
        for text in ["", " , ", "0", "-1", "12-34", "12;34", "nginx", "4294967295"] {
            assert_eq!(text.parse::<IdList<Tid>>(), Err(ParseIdError), "{text:?}");
        }
    }
}
