//! A settings file from Windows steers the layer as a clean one does.

use std::process::Command;

use super::{User, write};
use crate::common::{Driver, DumpFile};
use crate::examples::{build_shaders, c_example};
use crate::support::logged;

#[test]
fn a_file_in_utf_16_names_a_folder_in_any_script() {
    let (user, shaders) = (User::new(Driver::System), build_shaders());
    user.crashtrace(&["install"]).assert_success();
    let text = "\u{feff}Crashtrace.Output_Dir = \"~/C# 크래시 (new)\" # here\r\n\
                \tCRASHTRACE.MARKERS='Exact'\r\ncrashtrace.signals = 1\r\ncrashtrace.watchdog_ms = Off";
    let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    write(&user.home.join("vk_layer_settings.txt"), bytes);

    let mut game = Command::new(c_example());
    game.arg(shaders.path().join("shipped.spv"))
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_crashtrace");
    let outcome = user.run(game);
    assert_eq!(logged(&outcome).len(), 1, "{outcome}");
    let dumps = DumpFile::all_in(&user.home.join("C# 크래시 (new)"));
    let settings = dumps[0].snapshot().settings;
    assert_eq!((&*settings.markers, settings.watchdog_ms), ("exact", 0));
}
