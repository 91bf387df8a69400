//! The SPIR-V of `shaders/`, with line numbers and source text. `shaders/compile` rebuilds it.

macro_rules! shaders {
    ($($(#[$doc:meta])* $name:ident = $file:literal;)*) => {
        $($(#[$doc])*
        pub const $name: &[u8] = include_bytes!(concat!("../shaders/spv/", $file, ".spv"));)*

        #[cfg(test)]
        const ALL: &[(&str, &[u8])] = &[$(($file, $name)),*];
    };
}

shaders! {
    /// Push: address, value. Workgroup `x` stores the value in word `x`.
    STORE_COMP = "store.comp";
    /// Push: address of a word, rounds. Finite arithmetic; 64 invocations a workgroup.
    BUSY_COMP = "busy.comp";
    /// As [`BUSY_COMP`], per pixel.
    BUSY_FRAG = "busy.frag";
    /// Push: address of a countdown, address of a trap. Each dispatch counts down once, and the
    /// one that reaches zero stores to the trap.
    GATE_COMP = "gate.comp";
    /// As [`GATE_COMP`], once per instance of a draw.
    GATE_FRAG = "gate.frag";
    /// One triangle over the whole target.
    FULLSCREEN_VERT = "fullscreen.vert";
    MESH_VERT = "mesh.vert";
    FLAT_FRAG = "flat.frag";
    /// Samples binding 0.
    TERRAIN_FRAG = "terrain.frag";
    /// Samples some of the four elements of binding 0.
    DECALS_FRAG = "decals.frag";
    /// Push: address. Writes one float an invocation.
    APPEND_COMP = "append.comp";
    /// Push: addresses of indices and of colours. Reads the colour at each index.
    LOOKUP_COMP = "lookup.comp";
    /// Push: address, substeps. Sets the first word, then counts the substeps down.
    CLOTH_COMP = "cloth.comp";
    /// Push: address, bounces. Sets the first word, then does finite work.
    BAKE_COMP = "bake.comp";
    /// Push: addresses of the emitter and of the particles. Reads the one, writes the other.
    PARTICLES_COMP = "particles.comp";
    /// Push: address of 16 bytes per instance.
    GRASS_VERT = "grass.vert";
    /// Push: address of the materials. Binding 0 holds the material indices.
    SHADE_COMP = "shade.comp";
    /// Push: address, index. Reads the storage buffers at bindings 0 and 1, stores to the address.
    SKIN_COMP = "skin.comp";
    /// Push: addresses of indices, values and sums, a mask, rounds. Four accesses a round.
    GATHER_COMP = "gather.comp";
    /// Push: addresses of list heads and of sums, rounds. Follows one link a round.
    CHASE_COMP = "chase.comp";
    /// Push: address of an address, rounds. One finite loop, whose result goes where that then points.
    TALLY_COMP = "tally.comp";
    /// Binding 0 holds a head, a capacity and that many slots. Eight invocations append to it.
    RING_COMP = "ring.comp";
    /// Binding 0 holds a count, a mask and lights of 32 bytes; binding 1 takes 16 bytes an invocation.
    LIGHTING_COMP = "lighting.comp";
}

#[cfg(test)]
mod tests {
    fn assert_holds_source(spirv: &[u8], file: &str) {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("shaders");
        let source = std::fs::read_to_string(folder.join(file)).unwrap();
        assert!(
            spirv.windows(source.len()).any(|w| w == source.as_bytes()),
            "{file} has changed: run testkit/scenes/shaders/compile"
        );
        for included in source.lines().filter_map(|l| l.strip_prefix("#include ")) {
            assert_holds_source(spirv, included.trim_matches('"'));
        }
    }

    #[test]
    fn spirv_was_compiled_from_the_present_sources() {
        for (file, spirv) in super::ALL {
            assert_holds_source(spirv, file);
        }
    }
}
