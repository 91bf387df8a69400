//! A pass's area against its attachments, and what is cleared against that area.

use crashtrace_dump::{Command, Declared, Effect, ObjectId, Work};

use super::Violation;
use super::copies::level_extent;
use crate::evidence::arguments::Arguments;
use crate::evidence::case::Case;
use crate::evidence::objects::{describe, image_shape};
use crate::evidence::suspects::Stream;
use crate::wording::counted;

const MAX_ATTACHMENTS: usize = 64;

pub(super) fn check(
    case: &Case,
    stream: &Stream,
    position: usize,
    command: &Command,
) -> Option<Violation> {
    let violation = match command.effect.as_ref()? {
        Effect::BeginPass { attachments, .. } => attachments
            .iter()
            .take(MAX_ATTACHMENTS)
            .find_map(|it| attachment(case, Arguments::of(command), *it)),
        Effect::Action {
            work: Work::ClearAttachments,
            ..
        } => {
            let begin = stream.entries[stream.entries[position].place.pass?].command()?;
            let area = far_corner(Arguments::of(begin).inner("renderArea")?)?;
            let mut corners = Arguments::of(command)
                .list("pRects")
                .filter_map(|it| far_corner(it.inner("rect")?));
            let [x, y] = corners.find(|it| it[0] > area[0] || it[1] > area[1])?;
            Some(Violation::bad_arguments(
                format!(
                    "clears up to {x}x{y}, and the render area is {}x{}",
                    area[0], area[1]
                ),
                "keep the rectangle inside the render area",
                None,
            ))
        }
        _ => None,
    };
    // That extension turns the area.
    let extensions = &case.snapshot.device.extensions;
    violation.filter(|_| {
        !extensions
            .iter()
            .any(|it| it == "VK_QCOM_render_pass_transform")
    })
}

fn far_corner(rectangle: Arguments) -> Option<[i64; 2]> {
    let (offset, extent) = (
        rectangle.inner("offset")?.triple(0)?,
        rectangle.inner("extent")?.triple(1)?,
    );
    Some([offset[0] + extent[0], offset[1] + extent[1]])
}

fn attachment(case: &Case, pass: Arguments, view: ObjectId) -> Option<Violation> {
    let Declared::ImageView { level, layers } = *case.objects().get(view)?.declared.as_deref()?
    else {
        return None;
    };
    let image = case.objects().behind_view(view)?;
    let shape = image_shape(image).filter(|it| !it.is_coarse)?;
    let ([x, y], [width, height, _]) = (
        far_corner(pass.inner("renderArea")?)?,
        level_extent(shape, level.into()),
    );
    let of_level = Some(level)
        .filter(|it| *it > 0)
        .map(|it| format!("level {it} of "))
        .unwrap_or_default();
    let wanted_layers = pass
        .number("layerCount")
        .filter(|_| pass.number("viewMask") == Some(0));
    let text = match layers.zip(wanted_layers) {
        _ if x > width || y > height => format!(
            "has a render area of {x}x{y}, and {of_level}{} is {width}x{height}",
            describe(image)
        ),
        Some((has, wanted)) if wanted > has.into() => format!(
            "has layerCount = {wanted}, and its view of {} has {}",
            describe(image),
            counted(has, "layer")
        ),
        _ => return None,
    };
    Some(Violation::bad_arguments(
        text,
        "make that attachment anew whenever the others change their size, or render to a smaller area",
        Some(image.id),
    ))
}
