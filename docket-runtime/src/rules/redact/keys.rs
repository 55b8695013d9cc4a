//! API keys that start with their issuer's prefix.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use super::{Kind, Span, literal, looks};

/// What may follow the prefix, besides letters and digits.
type Signs = &'static str;
const PLAIN: Signs = "";
const URL_SAFE: Signs = "_-";
const DOTTED: Signs = "_-.";
const BASE64: Signs = "+/=_";

/// Stands for "or longer". No more of a key than this is read before it is judged.
const ANY: usize = 256;

struct Format {
    /// Separated by spaces.
    prefixes: &'static str,
    signs: Signs,
    /// Of what follows the prefix.
    length: RangeInclusive<usize>,
}

const fn format(prefixes: &'static str, signs: Signs, length: RangeInclusive<usize>) -> Format {
    Format { prefixes, signs, length }
}

#[rustfmt::skip]
const FORMATS: &[Format] = &[
    // docket's own tokens.
    format("dkt_", PLAIN, 32..=ANY),
    // OpenAI, Anthropic, OpenRouter and others that share the prefix.
    format("sk-", URL_SAFE, 16..=ANY),
    format("sk-proj- sk-svcacct- sk-ant-api", URL_SAFE, 24..=ANY),
    // Hugging Face, Groq, xAI, Replicate, Perplexity, Firecrawl, Cerebras, ElevenLabs and Fireworks.
    format("hf_ api_org_ gsk_ xai- r8_ pplx- fc- csk- sk_", PLAIN, 30..=ANY),
    format("fw_", PLAIN, 24..=24),
    // NVIDIA, Tavily, LangSmith, Pinecone, Together, Jina, Weights & Biases, Apify and E2B.
    format("nvapi- tvly- lsv2_pt_ lsv2_sk_ pcsk_ tgp_v1_ jina_ wandb_v1_ apify_api_ e2b_", URL_SAFE, 30..=ANY),
    // Stripe, Square, Shopify, Flutterwave, Duffel, EasyPost and Shippo.
    format("sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_", "_", 10..=ANY),
    format("whsec_", BASE64, 16..=ANY),
    format("sq0atp- sq0csp- duffel_test_ duffel_live_", "_-=", 22..=ANY),
    format("EAAA", URL_SAFE, 60..=60),
    format("shpat_ shpss_ shpca_ shppa_ shippo_live_ shippo_test_", PLAIN, 30..=ANY),
    format("FLWSECK- FLWSECK_TEST-", "-", 12..=ANY),
    format("EZAK EZTK", PLAIN, 54..=54),
    // GitHub. An installation's token may end in a JWT.
    format("ghp_ gho_ ghu_ ghr_ github_pat_", "_", 20..=ANY),
    format("ghs_", DOTTED, 20..=ANY),
    // GitLab.
    format("glpat- glrt- glrtr- gldt- glcbt- glffct- glft- glimt- glagent- gloas- glptt- glsoat- GR1348941", DOTTED, 16..=ANY),
    // AWS and Alibaba.
    format("AKIA ASIA ABIA ACCA", PLAIN, 16..=16),
    format("A3T", PLAIN, 17..=17),
    format("ABSK bedrock-api-key-", BASE64, 100..=ANY),
    format("LTAI", PLAIN, 20..=20),
    // Google.
    format("AIza", URL_SAFE, 30..=ANY),
    format("ya29.", DOTTED, 20..=ANY),
    format("GOCSPX-", URL_SAFE, 20..=ANY),
    format("1//0", URL_SAFE, 40..=ANY),
    // Slack.
    format("xoxa- xoxb- xoxc- xoxd- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", URL_SAFE, 10..=ANY),
    // npm, PyPI, RubyGems, Clojars, Docker, crates.io, NuGet and Artifactory.
    format("npm_ rubygems_ CLOJARS_", PLAIN, 30..=ANY),
    format("pypi-Ag dckr_pat_ dckr_oat_", URL_SAFE, 20..=ANY),
    format("cio", PLAIN, 32..=32),
    format("oy2", PLAIN, 43..=43),
    format("AKCp cmVmd", PLAIN, 59..=69),
    // Supabase, PlanetScale, Neon, Databricks and ClickHouse.
    format("sbp_ sb_secret_", URL_SAFE, 20..=ANY),
    format("pscale_tkn_ pscale_oauth_ pscale_pw_", "_-.=", 32..=ANY),
    format("napi_", PLAIN, 60..=ANY),
    format("dapi", PLAIN, 30..=ANY),
    format("4b1d", PLAIN, 38..=38),
    // DigitalOcean, Heroku, Fly.io, Scalingo, Netlify, Vercel, Render, Tailscale, OpenShift and Cloudflare.
    format("dop_v1_ doo_v1_ dor_v1_ nfp_ vcp_ vck_", PLAIN, 30..=ANY),
    format("HRKU- fo1_ tk-us- tskey- sha256~", URL_SAFE, 30..=ANY),
    format("fm1a_ fm1r_ fm2_", BASE64, 100..=ANY),
    format("rnd_", PLAIN, 28..=32),
    format("v1.0-", "-", 171..=171),
    // Vault, Doppler, 1Password and age.
    format("hvs. hvb. hvr. AGE-SECRET-KEY-", URL_SAFE, 20..=ANY),
    format("dp.pt. dp.st. dp.sa. dp.ct.", DOTTED, 40..=ANY),
    format("ops_eyJ", "+/=_-", 100..=ANY),
    format("s.", PLAIN, 24..=24),
    // Grafana, Sentry, New Relic, Dynatrace, PostHog and Sonar.
    format("glc_ glsa_ eyJrIjoi sntrys_ sntryu_", BASE64, 32..=ANY),
    format("NRAK- NRII-", "-", 27..=32),
    format("dt0c01.", ".", 80..=ANY),
    format("phx_ squ_ sqp_ sqa_", PLAIN, 40..=ANY),
    // Pulumi, Postman, Prefect, Infracost, Octopus, Harness, Sourcegraph, CircleCI, Buildkite and SettleMint.
    format("pul- pnu_ ico- bkua_", PLAIN, 32..=ANY),
    format("PMAK- sgp_ CCIPAT_", URL_SAFE, 40..=ANY),
    format("API-", PLAIN, 26..=32),
    format("pat. sat.", DOTTED, 68..=68),
    format("sm_aat_ sm_pat_ sm_sat_", PLAIN, 16..=ANY),
    // Linear, Notion, Airtable, Atlassian, Figma, ReadMe, Frame.io, Adobe, Typeform and 42.
    format("lin_api_ lin_oauth_ ntn_ rdme_ p8e- s-s4t2ud- s-s4t2af-", PLAIN, 30..=ANY),
    format("secret_", PLAIN, 43..=43),
    format("pat", ".", 79..=79),
    format("ATATT3 ATCTT3 figd_ fio-u- tfp_", "_-=", 40..=ANY),
    // SendGrid, Brevo, Resend, Twilio and Meta.
    format("SG.", "_-.=", 33..=ANY),
    format("xkeysib- xsmtpsib-", "-", 64..=ANY),
    format("re_", "_", 33..=33),
    format("SK", PLAIN, 32..=32),
    format("EAAM EAAC", PLAIN, 100..=ANY),
];

/// The shortest prefix and body together.
const SHORTEST_KEY: usize = 15;

pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at + SHORTEST_KEY <= bytes.len() {
        // The `sk-` in `task-…` starts no word.
        let starts_word = bytes[at].is_ascii_alphanumeric()
            && (at == 0 || !bytes[at - 1].is_ascii_alphanumeric() || literal::after_escape(bytes, at));
        match starts_word.then(|| key_at(text, at)).flatten() {
            Some(key) => {
                at = key.end;
                spans.push(Span { at: key, kind: Kind::ApiKey });
            }
            None => at += 1,
        }
    }
}

fn key_at(text: &str, start: usize) -> Option<Range<usize>> {
    static BY_FIRST_BYTE: LazyLock<[Vec<(&str, &Format)>; 128]> = LazyLock::new(|| {
        let mut table = [const { Vec::new() }; 128];
        for format in FORMATS {
            for prefix in format.prefixes.split(' ') {
                table[usize::from(prefix.as_bytes()[0])].push((prefix, format));
            }
        }
        table
    });
    let rest = &text[start..];
    if !rest.bytes().take(SHORTEST_KEY).all(|b| b.is_ascii_graphic()) {
        return None;
    }
    BY_FIRST_BYTE[usize::from(rest.as_bytes()[0])].iter().find_map(|(prefix, format)| {
        let after = rest.strip_prefix(prefix)?;
        let body = format.body(after, ANY);
        // Names and encoded data hold a short prefix by chance, so it takes more proof.
        let is_short = prefix.len() <= 4;
        let least_random = if prefix.len() <= 3 { 14 } else { (format.length.start() / 3).min(14) };
        let is_key = format.length.contains(&body.len())
            && (looks::random_characters(body) >= least_random || is_unlike_a_name(body, is_short))
            && !looks::is_filler(body)
            && !(is_short && follows_encoded_data(text, start));
        is_key.then(|| start..start + prefix.len() + format.body(after, usize::MAX).len())
    })
}

impl Format {
    fn body<'a>(&self, text: &'a str, most: usize) -> &'a str {
        let belongs = |b: &u8| b.is_ascii_alphanumeric() || self.signs.as_bytes().contains(b);
        text[..text.bytes().take(most).take_while(belongs).count()].trim_end_matches('.')
    }
}

/// A short random body may read as words by chance. Names are still told apart: they are in lower case,
/// with a capital here and there, or they have several parts.
fn is_unlike_a_name(body: &str, is_after_short_prefix: bool) -> bool {
    let count = |is: fn(&u8) -> bool| body.bytes().filter(is).count();
    let (capitals, small, signs) =
        (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase), count(u8::is_ascii_punctuation));
    let is_one_code = small == 0 && signs == 0 && body.len() >= 16;
    let is_jumbled = small >= 2 && capitals >= 2 && looks::changes_often(body);
    is_one_code || (is_jumbled && (signs <= 1 || !is_after_short_prefix))
}

fn follows_encoded_data(text: &str, start: usize) -> bool {
    let is_encoded = |b: u8| b.is_ascii_alphanumeric() || b"+/_-".contains(&b);
    let before = start.checked_sub(48).and_then(|from| text.get(from..start));
    before.is_some_and(|before| before.bytes().all(is_encoded) && looks::is_random(before))
}
