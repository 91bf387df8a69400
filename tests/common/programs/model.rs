//! A language model of one block with seeded random weights, as a GGUF file for llama.cpp. It is
//! a GPT-2, because lavapipe takes half a minute to compile the RMS norm of a Llama.

const WIDTH: usize = 64;
const CONTEXT: usize = 256;
const ALIGNMENT: usize = 32;

/// Unknown, start and end come first, then a space and a newline.
const SPECIAL: [&str; 5] = ["<unk>", "<s>", "</s>", "\u{2581}", "<0x0A>"];
const SPECIAL_KINDS: [u32; 5] = [2, 3, 3, 1, 6];

enum Value {
    Number(u32),
    Real(f32),
    Text(&'static str),
    Texts(Vec<String>),
    Kinds(Vec<u32>),
}

#[derive(Default)]
struct File(Vec<u8>);

impl File {
    fn word(&mut self, word: u32) -> &mut Self {
        self.0.extend(word.to_le_bytes());
        self
    }

    fn size(&mut self, size: usize) -> &mut Self {
        self.0.extend((size as u64).to_le_bytes());
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.size(text.len()).0.extend(text.bytes());
        self
    }

    /// Each value follows GGUF's number for its type.
    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Number(number) => self.word(4).word(*number),
            Value::Real(real) => self.word(6).word(real.to_bits()),
            Value::Text(text) => self.word(8).text(text),
            Value::Texts(texts) => {
                (texts.iter()).fold(self.word(9).word(8).size(texts.len()), |f, it| f.text(it))
            }
            Value::Kinds(kinds) => {
                (kinds.iter()).fold(self.word(9).word(5).size(kinds.len()), |f, it| f.word(*it))
            }
        }
    }
}

/// Each token is one letter. The model never picks a special one, so it never stops early.
pub fn gguf() -> Vec<u8> {
    let letters = ('a'..='z').chain('A'..='Z').map(String::from);
    let tokens: Vec<_> = SPECIAL
        .map(String::from)
        .into_iter()
        .chain(letters)
        .collect();
    let mut kinds = SPECIAL_KINDS.to_vec();
    kinds.resize(tokens.len(), 1);
    let tensors = tensors(tokens.len());
    let settings = [
        ("general.architecture", Value::Text("gpt2")),
        ("gpt2.block_count", Value::Number(1)),
        ("gpt2.context_length", Value::Number(CONTEXT as u32)),
        ("gpt2.embedding_length", Value::Number(WIDTH as u32)),
        ("gpt2.feed_forward_length", Value::Number(WIDTH as u32)),
        ("gpt2.attention.head_count", Value::Number(2)),
        ("gpt2.attention.layer_norm_epsilon", Value::Real(1e-5)),
        ("tokenizer.ggml.model", Value::Text("llama")),
        ("tokenizer.ggml.tokens", Value::Texts(tokens)),
        ("tokenizer.ggml.token_type", Value::Kinds(kinds)),
    ];

    let mut file = File(b"GGUF".to_vec());
    file.word(3).size(tensors.len()).size(settings.len());
    for (key, value) in &settings {
        file.text(key).value(value);
    }
    let (mut data, mut random) = (File::default(), fastrand::Rng::with_seed(1));
    for (name, shape) in &tensors {
        file.text(name).word(shape.len() as u32);
        shape.iter().for_each(|side| _ = file.size(*side));
        const F32: u32 = 0;
        file.word(F32).size(data.0.len());
        for index in 0..shape.iter().product() {
            let weight = match name.as_str() {
                "output.weight" if index < SPECIAL.len() * WIDTH => 0.0,
                _ if name.ends_with("norm.weight") => 1.0,
                _ if name.ends_with("bias") => 0.01,
                _ => (random.f32() - 0.5) * 0.6,
            };
            data.word(weight.to_bits());
        }
    }
    file.0.resize(file.0.len().next_multiple_of(ALIGNMENT), 0);
    [file.0, data.0].concat()
}

fn tensors(tokens: usize) -> Vec<(String, Vec<usize>)> {
    let tables = [
        ("token_embd", tokens),
        ("output", tokens),
        ("position_embd", CONTEXT),
    ];
    let mut tensors: Vec<_> = (tables.iter())
        .map(|(name, rows)| (format!("{name}.weight"), vec![WIDTH, *rows]))
        .collect();
    for (name, shape) in [
        ("output_norm", &[WIDTH][..]),
        ("blk.0.attn_norm", &[WIDTH]),
        ("blk.0.ffn_norm", &[WIDTH]),
        ("blk.0.attn_qkv", &[WIDTH, 3 * WIDTH]),
        ("blk.0.attn_output", &[WIDTH, WIDTH]),
        ("blk.0.ffn_up", &[WIDTH, WIDTH]),
        ("blk.0.ffn_down", &[WIDTH, WIDTH]),
    ] {
        tensors.push((format!("{name}.weight"), shape.to_vec()));
        tensors.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
    }
    tensors
}
