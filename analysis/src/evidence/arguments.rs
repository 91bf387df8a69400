//! A command's arguments, by their names in the specification. Their order means nothing, as a
//! tool may have sorted them.

use crashtrace_dump::{Argument, Command, Object};

use super::objects::Objects;

/// The arguments, or a struct among them.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(pub Argument<'a>);

impl<'a> Arguments<'a> {
    /// The struct that a command takes in place of loose arguments, or else the arguments.
    pub fn of(command: &'a Command) -> Self {
        let all = command.arguments.all();
        let lone = match command.name.starts_with("vkCmdBeginRenderPass") {
            true => all.get("pRenderPassBegin"),
            false => {
                (all.only_member()).and_then(|(name, it)| name.ends_with("Info").then_some(it))
            }
        };
        lone.and_then(Self::of_struct).unwrap_or(Self(all))
    }

    pub fn of_struct(argument: Argument<'a>) -> Option<Self> {
        argument.is_struct().then_some(Self(argument))
    }

    /// Masks and addresses too, which are hex strings.
    pub fn number(self, name: &str) -> Option<u64> {
        number(self.0.get(name)?)
    }

    /// As `number`, in one pass.
    pub fn numbers<const N: usize>(self, names: [&str; N]) -> [Option<u64>; N] {
        self.0.get_each(names).map(|it| number(it?))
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
        let names = match self.0.get("x") {
            Some(_) => ["x", "y", "z"],
            None => ["width", "height", "depth"],
        };
        let [x, y, z] = self.0.get_each(names).map(|it| it.map(Argument::as_i64));
        let all = [x??, y??, z.unwrap_or(Some(third))?];
        all.iter()
            .all(|it| it.unsigned_abs() <= u32::MAX.into())
            .then_some(all)
    }
}

fn number(value: Argument) -> Option<u64> {
    match value.as_str() {
        Some(text) => u64::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
        None => value.as_u64(),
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
