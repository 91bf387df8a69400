//! The hooks of every `vkCmd*`, and of every call that can report a lost device.

use std::fmt::Write as _;

use anyhow::{Result, bail};

use crate::layout::Layouts;
use crate::registry::{Member, Registry, Type};
use crate::roles::role;

pub fn commands(registry: &Registry, layouts: &mut Layouts) -> Result<String> {
    let (mut hooks, mut table) = (String::new(), String::new());
    let commands: Vec<_> = registry
        .commands
        .iter()
        .filter(|(name, _)| name.starts_with("vkCmd"))
        .collect();
    for (index, (name, command)) in commands.iter().enumerate() {
        let parameters = &command.parameters[1..];
        let returns = if command.returns_result { "i32" } else { "()" };
        writeln!(
            hooks,
            "command_hook!({name}, {index}, {returns}{});",
            signature(registry, parameters)?
        )?;
        let layout = layouts.arguments(parameters)?;
        writeln!(
            table,
            "    command(c{name:?}, {name} as _, {}, {layout}),",
            role(command)
        )?;
    }
    Ok(format!(
        "use crashtrace_dump::{{IndirectLayout, Work::*}};\n\n\
         use crate::record::command_hook;\n\
         use crate::record::pack::layout;\n\
         use crate::record::schema::{{Count::*, Kind::*, Role::*, *}};\n\n\
         {hooks}\n/// Sorted by name.\npub static COMMANDS: [CommandInfo; {}] = [\n{table}];\n",
        commands.len()
    ))
}

pub fn loss(registry: &Registry) -> Result<String> {
    let (mut hooks, mut table) = (String::new(), String::new());
    let on_device = |first: &Member| matches!(first.type_name.as_str(), "VkDevice" | "VkQueue");
    let calls: Vec<_> = registry
        .commands
        .iter()
        .filter(|(_, command)| command.can_lose_device && on_device(&command.parameters[0]))
        .collect();
    for (index, (name, command)) in calls.iter().enumerate() {
        writeln!(
            hooks,
            "loss_hook!({name}, {index}{});",
            signature(registry, &command.parameters[1..])?
        )?;
        writeln!(table, "    Hook::new(c{name:?}, {name} as _),")?;
    }
    Ok(format!(
        "use crate::hooks::{{Hook, loss_hook}};\n\n{hooks}\npub static LOSS_HOOKS: [Hook; {}] = [\n{table}];\n",
        calls.len()
    ))
}

/// Parameters as types that are passed the same way as the C ones.
fn signature(registry: &Registry, parameters: &[Member]) -> Result<String> {
    let mut text = String::new();
    for parameter in parameters {
        let passed_as = match registry.resolve(&parameter.type_name) {
            _ if parameter.pointer_depth > 0 || parameter.array.is_some() => "usize",
            (
                _,
                Some(Type::Handle {
                    dispatchable: true, ..
                }),
            )
            | ("size_t", _) => "usize",
            (_, Some(Type::Handle { .. } | Type::Flags { bytes: 8 })) => "u64",
            ("uint64_t" | "VkDeviceSize" | "VkDeviceAddress", _) => "u64",
            (_, Some(Type::Flags { .. } | Type::Enum))
            | ("uint32_t" | "int32_t" | "VkBool32", _) => "u32",
            ("uint16_t", _) => "u16",
            ("float", _) => "f32",
            (name, _) => bail!("no rule for passing a {name} by value"),
        };
        write!(text, ", {}: {passed_as}", parameter.name)?;
    }
    Ok(text)
}
