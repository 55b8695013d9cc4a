//! How much a value looks like a secret, whatever stands around it.

/// From the least like a secret to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SecretLikeness {
    /// It stands for a secret, or says that there is none: `<token>`, `$PW`, `./key.pem`, `false`.
    Placeholder,
    /// Words or a number: `swordfish`, `add-login-page`, `8842`.
    Words,
    /// Words with digits or signs, as people choose passwords: `hunter2`.
    Mixed,
    /// As a machine makes keys.
    Random,
}

/// A value is judged by its start, which keeps the cost of each judgement small.
const JUDGED_BYTES: usize = 256;
/// No word is this long.
const LONGEST_WORD: usize = 15;
const NOT_VALUES: &str = "true false null none nil undefined void function async yes no on off required optional enabled disabled \
    include omit same-origin string redacted hidden masked todo n/a";
/// A number after one of these is part of a technical term, such as `base64` or `Ed25519`.
const NUMBERED_TERMS: &str = "aes auth base chacha curve ec ecdsa ed es float gpt hs http int ipv md nistp oauth p pbkdf \
    pkcs ps rfc rs rsa s secp sha tls uint utf uuid v win x";

/// Whether `word` is in a list that is separated by spaces, in any case.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.as_bytes().split(|byte| *byte == b' ').any(|listed| listed.eq_ignore_ascii_case(word.as_bytes()))
}

impl SecretLikeness {
    pub(super) fn of(value: &str) -> Self {
        let value = &value[..value.floor_char_boundary(JUDGED_BYTES)];
        let random = random_characters(value);
        let has_letter = value.contains(char::is_alphabetic);
        if is_placeholder(value, random) {
            Self::Placeholder
        } else if random >= 8 && has_letter {
            Self::Random
        } else if value.len() >= 6
            && has_letter
            && (has_number(value) || value.contains(['!', '@', '#', '%', '^', '*']))
        {
            Self::Mixed
        } else {
            Self::Words
        }
    }
}

fn is_placeholder(value: &str, random: usize) -> bool {
    let is_constant = ["0x", "0b", "0o"].iter().any(|base| value.starts_with(base))
        && value.len() < 32
        && value[2..].bytes().all(|b| b.is_ascii_hexdigit() || b == b'_');
    let is_version = value.contains('.') && value.bytes().all(|b| b.is_ascii_digit() || b".^~".contains(&b));
    if is_constant || is_version || is_filler(value) || is_among(value, NOT_VALUES) {
        return true;
    }
    if random * 2 >= value.len() && random >= 8 {
        return false;
    }
    let is_wrapped = [("<", ">"), ("{", "}"), ("[", "]"), ("%", "%"), ("__", "__"), ("@", "@")]
        .iter()
        .any(|(open, close)| value.starts_with(open) && value.ends_with(close));
    let is_variable = value.strip_prefix(['$', '%', ':']).is_some_and(|name| {
        name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_:.".contains(&b)) && random == 0
    });
    let is_path = ["/", "./", "../", "~/", "@/", "@./"].iter().any(|start| value.starts_with(start));
    let is_name = value.contains('_') && value.bytes().all(|b| b.is_ascii_uppercase() || b == b'_');
    let is_advice = parts(value).next().is_some_and(|first| is_among(first, "your"));
    is_wrapped
        || is_variable
        || is_path
        || is_name
        || is_advice
        || ["://", "{{", "${", "#{", "{}", "...", "…", "***"].iter().any(|sign| value.contains(sign))
}

/// Whether it has only `x`, `0` and punctuation, as an example in a manual has.
pub(super) fn is_filler(value: &str) -> bool {
    let mut characters = value.chars().filter(|c| c.is_alphanumeric());
    characters.clone().next().is_none() || (value.len() >= 3 && characters.all(|c| "xX0".contains(c)))
}

fn has_number(value: &str) -> bool {
    parts(value).any(|part| {
        let mut before = "";
        syllables(part).any(|syllable| {
            let is_number = syllable.starts_with(|c: char| c.is_ascii_digit());
            let is_term = is_number && is_among(before, NUMBERED_TERMS);
            before = syllable;
            is_number && !is_term
        })
    })
}

/// How many of the letters and digits are not part of anything that reads as a word.
pub(super) fn random_characters(text: &str) -> usize {
    let is_hex_group = |part: &str| part.len() >= 4 && part.bytes().all(|b| b.is_ascii_hexdigit());
    // The groups of a UUID are too short to be judged one by one.
    if text.len() >= 32 && parts(text).filter(|part| is_hex_group(part)).map(str::len).sum::<usize>() >= 32 {
        return parts(text).map(str::len).sum();
    }
    parts(text).filter(|part| part.len() > 2 && !is_word(part)).map(str::len).sum()
}

/// Whether most of the text is random, as base64 is.
pub(super) fn is_random(text: &str) -> bool {
    let start = &text[..text.floor_char_boundary(JUDGED_BYTES)];
    random_characters(start) * 2 > start.len()
}

/// Whether it changes between letters, capitals and digits more often than words do.
pub(super) fn changes_often(text: &str) -> bool {
    parts(text).flat_map(syllables).count() * 7 >= text.len() * 2
}

fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty())
}

/// `login`, `PROJ1234`, `k8s` and `parseX509Name` are words.
fn is_word(part: &str) -> bool {
    let (mut count, mut numbers, mut letters, mut spoken, mut before) = (0, 0, 0, 0, "");
    for syllable in syllables(part) {
        let is_number = syllable.starts_with(|c: char| c.is_ascii_digit());
        if syllable.len() > if is_number { 8 } else { LONGEST_WORD } {
            return false;
        }
        count += 1;
        if is_number {
            numbers += usize::from(!is_among(before, NUMBERED_TERMS));
        } else {
            letters += syllable.len();
            spoken += if can_be_spoken(syllable) { syllable.len() } else { 0 };
        }
        before = syllable;
    }
    count <= 2
        || (part.len() <= 5 && count == 3)
        || (numbers <= 1 && spoken * 4 >= letters * 3 && part.len() >= count * 3 && has_english_letters(part))
}

/// Random letters have fewer vowels than English, and more of its rare letters.
fn has_english_letters(part: &str) -> bool {
    let count = |letters: &[u8]| part.bytes().filter(|b| letters.contains(&b.to_ascii_lowercase())).count();
    count(b"aeiouy") * 5 >= part.len() && count(b"jqxz") * 12 <= part.len().max(12)
}

fn can_be_spoken(syllable: &str) -> bool {
    let is_vowel = |b: u8| b"aeiouy".contains(&b.to_ascii_lowercase());
    let consonants = syllable.as_bytes().split(|b| is_vowel(*b)).map(<[u8]>::len).max().unwrap_or(0);
    (syllable.len() >= 3
        && consonants < syllable.len().min(5)
        && (syllable.len() <= 8 || !syllable.bytes().all(|b| b.is_ascii_uppercase())))
        || is_among(
            syllable,
            "as at by db ed id if in is no of on or to up css html http js rsa sql ssh ssl tls xml",
        )
}

/// Splits letters and digits where their kind changes: `parseXMLName2` gives `parse`, `XML`, `Name`, `2`.
fn syllables(mut part: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let bytes = part.as_bytes();
        let run =
            |from: usize, is: fn(&u8) -> bool| from + bytes[from..].iter().take_while(|b| is(b)).count();
        let length = match (bytes.first()?, run(0, u8::is_ascii_uppercase)) {
            (b'0'..=b'9', _) => run(0, u8::is_ascii_digit),
            (_, capitals @ (0 | 1)) => run(capitals, u8::is_ascii_lowercase),
            (_, capitals) => capitals - usize::from(bytes.get(capitals).is_some_and(u8::is_ascii_lowercase)),
        };
        let syllable;
        (syllable, part) = part.split_at(length);
        Some(syllable)
    })
}
