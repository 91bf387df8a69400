//! The value of the `break` setting.

use std::fmt;

/// A source line at which a shader's invocation is recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breakpoint {
    pub file: String,
    /// At least 1.
    pub line: u32,
    /// With `None`, the first to reach the line.
    pub invocation: Option<[u32; 3]>,
}

impl Breakpoint {
    pub(crate) const ACCEPTS: &str = "FILE:LINE[@X,Y,Z]";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (file, rest) = text.trim().rsplit_once(':')?;
        let (line, invocation) = match rest.split_once('@') {
            Some((line, ids)) => (line, Some(invocation(ids)?)),
            None => (rest, None),
        };
        (!file.is_empty()).then_some(Self {
            file: file.into(),
            line: line.trim().parse().ok().filter(|it| *it > 0)?,
            invocation,
        })
    }
}

/// Whether a user's path and one in a shader's debug information mean the same file. Either may lack
/// leading folders, and come from another system.
pub fn is_same_file(first: &str, second: &str) -> bool {
    fn parts(path: &str) -> impl Iterator<Item = &str> {
        let parts = path
            .rsplit(['/', '\\'])
            .filter(|it| !["", "."].contains(it));
        parts.take_while(|it| *it != "..")
    }
    let mut pairs = parts(first).zip(parts(second)).peekable();
    pairs.peek().is_some() && pairs.all(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// A pixel or a vertex has fewer than three numbers.
fn invocation(text: &str) -> Option<[u32; 3]> {
    let mut ids = [0; 3];
    for (at, id) in text.split(',').enumerate() {
        *ids.get_mut(at)? = id.trim().parse().ok()?;
    }
    Some(ids)
}

impl fmt::Display for Breakpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)?;
        match self.invocation {
            Some([x, y, z]) => write!(formatter, "@{x},{y},{z}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_a_file_a_line_and_perhaps_an_invocation() {
        let read = |text| Breakpoint::parse(text).map(|it| it.to_string());
        assert_eq!(read(r"C:\a@b\x.hlsl:7").unwrap(), r"C:\a@b\x.hlsl:7");
        assert_eq!(read("x.frag:7@640, 360").unwrap(), "x.frag:7@640,360,0");
        for bad in ["x.frag", ":7", "x:0", "x:7@", "x:7@1,2,3,4", "x:7@-1"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn paths_are_compared_from_their_ends() {
        let paths = [
            "./blur.glsl",
            r"..\fx\Blur.glsl",
            "ui/blur.glsl",
            "xblur.glsl",
            "",
        ];
        assert_eq!(
            paths.map(|it| is_same_file("/game/fx/Blur.glsl", it)),
            [true, true, false, false, false]
        );
    }
}
