//! A random shader that is valid, finite and defined in every result, for `gpucheck replay`.
//!
//! Each float comes straight from inputs between 0.25 and 1.75, so rounding errors do not grow.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Glsl,
    Hlsl,
    Slang,
}

/// `U` and `S` stand for an unsigned and a signed integer, `F` for a float, `V` for a vector of three,
/// and `M` for a matrix that has an inverse. Those after a `!` are GLSL's alone.
const INTEGERS: &str = "U + U; U - U; U * U; U / (U % 97u + 1u); U & U; U | U; U ^ U; ~U; \
    U << (U & 31u); U >> (U & 31u); uint(S >> (U & 31u)); uint(-(S >> 1)); uint(S / (int(U % 50u) + 2)); \
    uint(abs(S >> 1)); uint(sign(S)); min(U, U); max(U, U); uint(min(S, S)); uint(max(S, S)); \
    clamp(U, 1000u, 3000000000u); uint(clamp(S, -1000000000, 1000)); (S < S ? U : U); \
    (U >= U && S > S ? U : 7u); (U <= U || S >= S ? 3u : U); uint(bitCount(U)); uint(findLSB(U)); \
    uint(findMSB(U)); uint(findMSB(S)); bitfieldReverse(U); uint(F * 1000.0); uint(int(F * -77.0)); \
    (F < F ? U : U); floatBitsToUint(F); uvec3(U, U, U)[U % 3u]; (uvec3(U, U, U).zyx + uvec3(U, 1u, 2u)).y; \
    (any(lessThan(uvec3(U, U, U), uvec3(U, U, U))) ? U : U); table[U % 5u]; pair.words.y + pair.count; \
    mixed(U, pair); five * U; ! bitfieldExtract(U, 3, 9); ! uint(bitfieldExtract(S, 7, 12)); \
    ! bitfieldInsert(U, U, 5, 11); ! uaddCarry(U, U, spare) + spare; ! usubBorrow(U, U, spare) + spare; \
    ! (umulExtended(U, U, spare, other), spare ^ other); ! (imulExtended(S, S, high, low), uint(high ^ low)); \
    ! packHalf2x16(vec2(F, F)); ! packUnorm4x8(vec4(V, F)); ! uint(int(U >> 1) % 13); \
    ! (frexp(F * 100.0, high), uint(high)); ! (all(equal(uvec2(U, 1u), uvec2(U, 1u))) ? 1u : U)";
const FLOATS: &str = "F + F; F - F; F * F; F / F; -F; float(U >> 8); float(S >> 12); abs(F - F); floor(F); ceil(F); \
    trunc(F); round(F); fract(F); sign(F - 1.0); radians(F); degrees(F); sin(F); cos(F); tan(F * 0.5); asin(F * 0.5); \
    acos(F * 0.5); atan(F); sinh(F); cosh(F); tanh(F); pow(F, F); exp(F); log(F); exp2(F); log2(F); sqrt(F); \
    inversesqrt(F); min(F, F); max(F, F); clamp(F, 0.5, 1.5); mix(F, F, F); step(F, F); smoothstep(0.0, 2.0, F); \
    dot(V, V); length(V); distance(V, V); cross(V, V).y; normalize(V).z; reflect(V, V).x; faceforward(V, V, V).y; \
    refract(normalize(V), normalize(V), 0.5).z; (V * F).y; determinant(M); times(M, V).y; times(V, M).z; \
    times(M, M)[1][2]; transpose(M)[0][1]; (M * F)[2][0]; ! inverse(M)[1][2]; ! outerProduct(V, V)[2][1]; \
    ! atan(F, F); ! asinh(F); ! acosh(F + 1.0); ! atanh(F * 0.5); ! fma(F, F, F); ! ldexp(F, int(U & 7u)); \
    ! roundEven(F); ! mod(F, 0.5); ! modf(F, whole) + whole * 3.0; ! frexp(F, high); ! unpackUnorm4x8(U).z; \
    ! unpackSnorm4x8(U).w; ! unpackUnorm2x16(U).y; ! unpackSnorm2x16(U).x; ! unpackHalf2x16(U & 0x3fff3fffu).y; \
    ! (mat2x3(V, V) * vec2(F, F)).z; ! (V * mat2x3(V, V)).y";
const OF_PIXELS: &str = "dFdx(position.x * position.y); dFdy(position.y) * F; SAMPLE.x + SAMPLE.z";

const GLSL: &str = "#version 460
layout(binding = 0) readonly buffer Inputs { uint inputs[]; };
layout(binding = 1) writeonly buffer Results { uint results[]; };
layout(binding = 1) writeonly buffer Floats { float floats[]; };
layout(binding = 2) uniform sampler2D picture;
layout(push_constant) uniform Push { uint five; };
#define times(a, b) ((a) * (b))
#define SAMPLE texture(picture, position.xy * 0.25)
";
const HLSL: &str = "[[vk::binding(0)]] StructuredBuffer<uint> inputs;
[[vk::binding(1)]] RWStructuredBuffer<uint> results;
[[vk::binding(1)]] RWStructuredBuffer<float> floats;
[[vk::binding(2)]] Texture2D<float4> picture;
[[vk::binding(2)]] SamplerState nearest;
[[vk::push_constant]] cbuffer Push { uint five; };
#define SAMPLE picture.Sample(nearest, position.xy * 0.25)
#define lessThan(a, b) ((a) < (b))
";
const HLSL_NAMES: &str = "vec3 float3, vec4 float4, uvec2 uint2, uvec3 uint3, mat3 float3x3, times mul, mix lerp, \
    fract frac, inversesqrt rsqrt, bitCount countbits, findLSB firstbitlow, findMSB firstbithigh, \
    bitfieldReverse reversebits, floatBitsToUint asuint, uintBitsToFloat asfloat, dFdx ddx, dFdy ddy";

struct Writer {
    random: Rng,
    language: Language,
    results: u32,
    names: u32,
}

/// `stage` is `comp`, `vert` or `frag`, and `size` the number of statements at the top.
pub fn source(seed: u64, language: Language, stage: &str, size: u32) -> String {
    let mut writer = Writer {
        random: Rng::with_seed(seed),
        language,
        results: 0,
        names: 0,
    };
    let mut body: String = (0..size).map(|_| writer.statement(0)).collect();
    for template in OF_PIXELS.split("; ").filter(|_| stage == "frag") {
        body += &writer.float(template);
    }
    let renamed = HLSL_NAMES.split(", ").map(|it| format!("#define {it}\n"));
    let (prelude, is_glsl) = match language {
        Language::Glsl => (GLSL.into(), true),
        Language::Hlsl => (HLSL.to_owned() + &String::from_iter(renamed), false),
        // Its own vertex id would need the feature shaderDrawParameters.
        Language::Slang => (
            format!(
                "{HLSL}{}#define SV_VertexID SV_VulkanVertexID\n",
                String::from_iter(renamed)
            ),
            false,
        ),
    };
    let pixel = "uint(position.x) + 4u * uint(position.y)";
    let (head, who, tail) = match (stage, is_glsl) {
        ("comp", true) => (
            "layout(local_size_x = 8) in;\nvoid main() {",
            "gl_GlobalInvocationID.x",
            "",
        ),
        ("vert", true) => (
            "void main() {\ngl_Position = vec4(0.0);",
            "uint(gl_VertexIndex)",
            "",
        ),
        (_, true) => (
            "layout(location = 0) out vec4 colour;\nvoid main() {\nvec4 position = gl_FragCoord;\ncolour = position;",
            pixel,
            "",
        ),
        ("comp", _) => (
            "[numthreads(8, 1, 1)]\nvoid main(uint3 id : SV_DispatchThreadID) {",
            "id.x",
            "",
        ),
        ("vert", _) => (
            "float4 main(uint id : SV_VertexID) : SV_Position {",
            "id",
            "return float4(0, 0, 0, 0);",
        ),
        _ => (
            "float4 main(float4 position : SV_Position) : SV_Target {",
            pixel,
            "return position;",
        ),
    };
    format!(
        "{prelude}struct Pair {{ uint count; uvec2 words; }};
uint mixed(uint word, inout Pair pair) {{
    pair.count += 1u;
    if (word % 3u == 0u) return word ^ pair.words.x;
    return word * 31u;
}}
{head}
uint who = {who};
uint a = inputs[who], b = inputs[who + 16u], c = inputs[who + 32u], spare = 0u, other = 0u;
int high = 0, low = 0;
float whole = 0.0;
uint table[5] = {{ a, b, c, 4u, 5u }};
Pair pair = {{ 0u, uvec2(b, c) }};
{body}results[who * 1024u] = a ^ b ^ c ^ pair.count; // @break
{tail}
}}
"
    )
}

impl Writer {
    fn statement(&mut self, depth: u32) -> String {
        let variable = self
            .random
            .choice(["a", "b", "c", "table[a % 5u]", "pair.words.y"])
            .unwrap();
        match self.random.u32(..if depth < 2 { 14 } else { 11 }) {
            0..=5 => {
                let (template, place) = (self.template(INTEGERS), self.result());
                let value = self.filled(template);
                format!(
                    "{{ uint made = {value};\n{variable} = made + inputs[made & 63u];\nresults[{place}] = made; }}\n"
                )
            }
            6..=10 => {
                let template = self.template(FLOATS);
                self.float(template)
            }
            11 => {
                let [first, second] = [(); 2].map(|()| self.statement(depth + 1));
                format!("if ({variable} % 3u == 0u) {{\n{first}}} else {{\n{second}}}\n")
            }
            12 => {
                let [first, second] = [(); 2].map(|()| self.statement(depth + 1));
                format!(
                    "switch ({variable} % 4u) {{\ncase 0u: case 3u: {{\n{first}}} break;\ndefault: {{\n{second}}} break;\n}}\n"
                )
            }
            _ => {
                self.names += 1;
                let (i, body) = (format!("i{}", self.names), self.statement(depth + 1));
                format!(
                    "for (uint {i} = 0u; {i} < five; {i}++) {{\nif (({variable} + {i}) % 4u == 0u) continue;\n{body}}}\n"
                )
            }
        }
    }

    fn float(&mut self, template: &str) -> String {
        format!("floats[{}] = {};\n", self.result(), self.filled(template))
    }

    fn result(&mut self) -> String {
        self.results += 1;
        format!("who * 1024u + {}u", self.results)
    }

    fn template(&mut self, all: &'static str) -> &'static str {
        let usable = all
            .split("; ")
            .filter(|it| self.language == Language::Glsl || !it.starts_with('!'));
        self.random
            .choice(Vec::from_iter(usable))
            .unwrap()
            .trim_start_matches("! ")
    }

    fn filled(&mut self, template: &str) -> String {
        let is_in_word = |it: char| it.is_ascii_alphanumeric();
        let mut word = |word: &str| match word {
            "U" => self.random.choice(["a", "b", "c"]).unwrap().to_owned(),
            "S" => self.filled("int(U)"),
            "F" => format!(
                "uintBitsToFloat(inputs[64u + (who + {}u) % 64u])",
                self.random.u32(..64)
            ),
            "V" => self.filled("vec3(F, F, F)"),
            "M" => self.filled("mat3(F + 4.0, F, 0.5, 0.25, 5.0, F, F, 1.0, 6.0)"),
            _ => word.to_owned(),
        };
        let parts = template.split_inclusive(|it| !is_in_word(it)).map(|part| {
            let name = part.trim_end_matches(|it| !is_in_word(it));
            word(name) + &part[name.len()..]
        });
        parts.collect()
    }
}
