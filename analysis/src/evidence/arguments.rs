//! A command's arguments, by their names in the specification.

use crashtrace_dump::{Argument, Command, Object};

use super::objects::Objects;

/// The arguments, or a struct among them.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(pub Argument<'a>);

impl<'a> Arguments<'a> {
    /// The struct that a command takes in place of loose arguments, or else the arguments.
    pub fn of(command: &'a Command) -> Self {
        let all = command.arguments.all();
        let first = all.members().next().filter(|it| it.0.ends_with("Info"));
        let lone = all.get("pRenderPassBegin").or(first.map(|it| it.1));
        lone.and_then(Self::of_struct).unwrap_or(Self(all))
    }

    pub fn of_struct(argument: Argument<'a>) -> Option<Self> {
        argument.is_struct().then_some(Self(argument))
    }

    /// Masks and addresses too, which are hex strings.
    pub fn number(self, name: &str) -> Option<u64> {
        let value = self.0.get(name)?;
        match value.as_str() {
            Some(text) => u64::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
            None => value.as_u64(),
        }
    }

    pub fn inner(self, name: &str) -> Option<Self> {
        Self::of_struct(self.0.get(name)?)
    }

    pub fn list(self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        let items = self.0.get(name).into_iter().flat_map(Argument::elements);
        items.filter_map(Self::of_struct)
    }

    /// An offset or an extent, with `third` for one of two dimensions.
    pub fn triple(self, third: i64) -> Option<[i64; 3]> {
        let mut parts = self.0.members().map(|it| it.1.as_i64());
        let all = [
            parts.next()??,
            parts.next()??,
            parts.next().unwrap_or(Some(third))?,
        ];
        all.iter()
            .all(|it| it.unsigned_abs() <= u32::MAX.into())
            .then_some(all)
    }
}

/// The object whose handle is the argument or member of this name.
pub(crate) fn object<'a>(
    objects: &Objects<'a>,
    command: &Command,
    name: &str,
) -> Option<&'a Object> {
    objects.get(command.objects.iter().find(|it| it.0 == name)?.1)
}

/// Such as `CopyBuffer` for `vkCmdCopyBuffer2KHR`.
pub(crate) fn plain_name(command: &Command) -> &str {
    let name = command.name.strip_prefix("vkCmd").unwrap_or(&command.name);
    name.trim_end_matches(|it: char| it.is_ascii_uppercase())
        .trim_end_matches(['2', '3'])
}
