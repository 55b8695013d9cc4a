//! What a field's, flag's or variable's name says about its value.

use serde_json::{Map, Value};

use super::looks::{self, SecretLikeness, is_among};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    /// An id, which is no card number even if its digits happen to pass the check.
    Id,
    Other,
    /// A secret if its value looks like one, as under `stripe_key` or `token_github`.
    Likely,
    Secret,
}

impl Field {
    /// An item of a list is what the list is, unless the item before it says more.
    pub(super) fn or(self, inner: Self) -> Self {
        if self == Self::Id { self } else { self.max(inner) }
    }
}

/// A name that ends so is a secret's, however it is joined: `dbPassword`, `PGPASSWORD`, `x-api-key`.
const SECRET_ENDINGS: &str = "password passwd passphrase passcode secret apikey privatekey privkey secretkey \
    accesskey accountkey signingkey encryptionkey masterkey authkey appkey sshkey licensekey subscriptionkey \
    presharedkey secretkeybase clientkeydata authorization credential cookie cardnumber securitycode seedphrase \
    recoveryphrase mnemonic storepass keypass sshpass dbpass requirepass masterauth rootpw bindpw \
    recoverycode recoverykey backupcode securityanswer secretanswer verificationcode";
/// Too short to recognise inside a longer word.
const SECRET_LAST_WORDS: &str = "auth bearer cvc cvv jwt otp pass pin pw pwd psk";
/// These have everyday meanings too, so the value must look like a secret.
const LIKELY_LAST_WORDS: &str = "key keys pat salt pepper creds session sessionid";
/// Words after a secret's name that leave it one: `password_confirmation`, `DB_PASSWORD_PROD`.
const QUALIFIERS: &str = "again b base confirm confirmation header hex new old pem plain plaintext raw string str value v \
    prod production prd live staging stage stg dev development test qa uat local ci primary secondary backup ro rw";
/// A name that ends so says something about a secret, and does not hold it: `password_file`.
const DESCRIPTIONS: &str = "id ids name names file files path dir url uri endpoint arn ref type kind length len size \
    count limit ttl expiry expires timeout at time policy mode method label field prompt hint message error pattern \
    regex format prefix suffix env var command cmd helper provider store enabled required stdin version algorithm \
    alg user username host port region domain scope hash digest fingerprint address";
/// Words that make a `pass` or a `pin` an everyday one, and no secret.
const ORDINARY_KINDS: &str =
    "boarding season day first second render low high must should map gpio input output version two one";
/// Words that make a `key` an ordinary one, such as a database's, and no secret.
const ORDINARY_KEYS: &str = "public pub publishable primary foreign sort partition range hash cache object row index unique \
    idempotency lookup storage query routing group map project issue s host site gpg translation websocket meta contains has by \
    file task item record entity resource message dedup";
/// Fields that say who or how, even inside `auth` or `credentials`.
const OPEN_MEMBERS: &str = "user username email method type scheme provider host region";
/// Tokens that mark a place rather than grant access.
const OPEN_TOKENS: &str = "page next continuation cursor pagination sync progress idempotency stop eos pad";
/// Tokens that surely grant access.
const ACCESS_TOKENS: &str = "access auth refresh api bearer session";

/// In a pair such as `{"name": …, "value": …}`, the fields for each half, without underscores.
const NAME_FIELDS: &str =
    "name key field fieldname attribute property setting column variable parameterkey parametername";
const VALUE_FIELDS: &str =
    "value newvalue oldvalue currentvalue previousvalue default defaultvalue parametervalue";

/// A quick test that every name of a secret passes, and few other words do.
pub(super) fn may_name_secret(word: &str) -> bool {
    let bytes = word.as_bytes();
    (0..bytes.len()).any(|at| {
        let signs: &[&str] = match bytes[at].to_ascii_lowercase() {
            b'a' => &["auth"],
            b'b' => &["bearer", "backup"],
            b'c' => &["connect", "cred", "cookie", "cvv", "cvc", "card"],
            b'j' => &["jwt"],
            b'k' => &["key"],
            b'l' => &["login"],
            b'm' => &["mnemonic"],
            b'o' => &["otp"],
            b'p' => &["pass", "pw", "pin", "psk", "pat", "pepper", "phrase"],
            b'r' => &["recovery"],
            b's' => &["secret", "salt", "session", "security"],
            b't' => &["token"],
            b'v' => &["verification"],
            _ => &[],
        };
        signs.iter().any(|sign| {
            bytes.get(at..at + sign.len()).is_some_and(|here| here.eq_ignore_ascii_case(sign.as_bytes()))
        })
    })
}

pub(super) fn classify(name: &str) -> Field {
    let spaced = spaced_words(name);
    let mut words: Vec<&str> = spaced.split_whitespace().collect();
    while words.len() > 1
        && !words.ends_with(&["key", "base"])
        && is_among(words[words.len() - 1], QUALIFIERS)
    {
        words.pop();
    }
    let Some((last, earlier)) = words.split_last() else { return Field::Other };
    if may_name_secret(name) && name != "PWD" {
        if ends_in_secret(&words) {
            return Field::Secret;
        }
        let is_key = match earlier.last() {
            Some(kind) => !is_among(kind, ORDINARY_KEYS),
            // A plain `key` is most often a map's, and a plain `session` an id.
            None => !is_among(last, "key keys session") || matches!(name, "KEY" | "--key"),
        };
        let has_secret = || (1..words.len()).any(|end| ends_in_secret(&words[..end]));
        if (is_among(last, LIKELY_LAST_WORDS) && is_key) || (!is_among(last, DESCRIPTIONS) && has_secret()) {
            return Field::Likely;
        }
    }
    if matches!(*last, "id" | "ids") && !spaced.contains("card") { Field::Id } else { Field::Other }
}

fn ends_in_secret(words: &[&str]) -> bool {
    let ends_in = |text: &str, endings: &str| {
        let (text, mut endings) = (text.as_bytes(), endings.as_bytes().split(|byte| *byte == b' '));
        endings.any(|ending| text.last() == ending.last() && text.ends_with(ending))
    };
    let joined = words[words.len().saturating_sub(3)..].concat();
    let singular = joined.strip_suffix('s').unwrap_or(&joined);
    let is_ordinary = matches!(words, [.., kind, "pass" | "pin"] if is_among(kind, ORDINARY_KINDS));
    joined.strip_suffix("token").is_some_and(|kind| !ends_in(kind, OPEN_TOKENS))
        || singular.strip_suffix("token").is_some_and(|kind| ends_in(kind, ACCESS_TOKENS))
        || ends_in(singular, SECRET_ENDINGS)
        || (singular != joined && ends_in(&joined, SECRET_ENDINGS))
        || (words.last().is_some_and(|last| is_among(last, SECRET_LAST_WORDS)) && !is_ordinary)
}

/// Whether a variable of this name must be kept from a command. Its value is not known.
pub(super) fn is_secret_variable(name: &str) -> bool {
    match classify(name) {
        Field::Likely => name.split('_').any(|word| is_among(word, "password passwd secret token")),
        field => field == Field::Secret,
    }
}

/// Whether the value makes a secret of a [`Field::Likely`].
pub(super) fn is_likely_secret(value: &str) -> bool {
    let is_long_word = !value.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    value.len() >= 10
        && !value.contains(' ')
        && !is_long_word
        && SecretLikeness::of(value) == SecretLikeness::Random
        && looks::is_random(value)
}

/// Whether programs use this name for other things too, as a parser does `token`.
pub(super) fn is_vague(name: &str) -> bool {
    let spaced = spaced_words(name);
    let mut words = spaced.split_whitespace().rev();
    match (words.next().unwrap_or_default(), words.next()) {
        ("token", Some(kind)) => !is_among(kind, ACCESS_TOKENS) && !name.contains(['_', '-']),
        ("pass", kind) => kind.is_none(),
        (last, _) => is_among(
            last,
            "token auth authorization bearer cookie cookies credential credentials jwt mnemonic secrets",
        ),
    }
}

/// Whether `value` only names a secret, as in `PASSWORD = "password"` or `token=access_token`.
pub(super) fn is_label(name: &str, value: &str) -> bool {
    let letters = |text: &str| spaced_words(text).replace(' ', "");
    let is_joined = spaced_words(value).trim().contains(' ');
    !value.contains(|c: char| c.is_ascii_digit() || c == ' ')
        && (letters(name).ends_with(&letters(value)) && !letters(value).is_empty()
            || (is_joined && classify(value) >= Field::Likely && !value.contains('-')))
}

/// Whether a function of this name is called with a user's name and then a password.
pub(super) fn takes_user_and_password(name: &str) -> bool {
    let joined = spaced_words(name).replace(' ', "");
    ["login", "connect", "connection", "auth", "authenticate", "authentication", "credential", "credentials"]
        .iter()
        .any(|end| joined.ends_with(end))
}

/// The letters of the name's end in lower case, with a space between words.
fn spaced_words(name: &str) -> String {
    let end = &name.as_bytes()[name.len().saturating_sub(64)..];
    let mut spaced = String::with_capacity(end.len() + 8);
    let mut before = b' ';
    for &byte in end {
        if byte.is_ascii_uppercase() && before.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if byte.is_ascii_alphabetic() { byte.to_ascii_lowercase().into() } else { ' ' });
        before = byte;
    }
    spaced
}

/// Whether a field of this name says what its neighbour holds, as `name` does beside `value`.
pub(super) fn is_name_field(field: &str) -> bool {
    is_among(&field.replace('_', ""), NAME_FIELDS)
}

/// Whether a field of this name holds the value that its neighbour names.
pub(super) fn is_value_field(field: &str) -> bool {
    is_among(&field.replace('_', ""), VALUE_FIELDS)
}

/// Whether the member `key` holds the text of a YAML file that the call names.
pub(super) fn is_yaml_file(key: &str, members: &Map<String, Value>) -> bool {
    let mut paths =
        ["path", "file_path", "filePath"].iter().filter_map(|path| members.get(*path)?.as_str()).peekable();
    is_among(key, "content contents file_text")
        && paths.peek().is_some()
        && paths.all(|path| path.ends_with(".yml") || path.ends_with(".yaml"))
}

/// What the name in `{"name": "DB_PASSWORD", "value": …}` says about the value.
pub(super) fn of_pair(members: &Map<String, Value>) -> Field {
    if !members.keys().any(|key| is_value_field(key)) {
        return Field::Other;
    }
    let names = members.iter().filter(|(key, _)| is_name_field(key)).filter_map(|(_, name)| name.as_str());
    names.map(classify).max().unwrap_or(Field::Other)
}

/// `pair` is what [`of_pair`] says of the member's object, and `outer` is that object's own field.
pub(super) fn of_member(key: &str, pair: Field, outer: Field) -> Field {
    if outer == Field::Secret && !is_among(key, OPEN_MEMBERS) {
        return outer;
    }
    if pair != Field::Other && is_value_field(key) { pair } else { classify(key) }
}

/// Reads `["login", "--password", …]`, and header pairs such as `["X-Api-Key", …]`.
pub(super) fn after_item(before: Option<&str>, items: usize) -> Field {
    let is_name = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let is_header =
        |name: &str| items == 2 && (name.contains('-') || name.eq_ignore_ascii_case("authorization"));
    match before {
        Some(name)
            if is_name(name)
                && (takes_secret(name) || (is_header(name) && classify(name) == Field::Secret)) =>
        {
            Field::Secret
        }
        _ => Field::Other,
    }
}

/// `ETH` or `USDC`: the other kind of token, which an approver of a payment must see.
pub(super) fn is_ticker(value: &str) -> bool {
    (3..=4).contains(&value.len()) && value.bytes().all(|b| b.is_ascii_uppercase())
}

/// Whether `flag` is an option whose next word is a secret.
fn takes_secret(flag: &str) -> bool {
    is_option_with_value(flag) && classify(flag) == Field::Secret
}

/// `--no-password` and `--ask-pass` are switches, so the next word is not their value.
pub(super) fn is_option_with_value(flag: &str) -> bool {
    let is_switch =
        ["--no-", "--ask-", "--with-", "--show-", "--use-"].iter().any(|start| flag.starts_with(start));
    flag.starts_with('-') && !is_switch
}
