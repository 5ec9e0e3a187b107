//! Every function that an expression can call. `f(a, b)` and `a.f(b)` mean the same.

use std::ops::RangeInclusive;

use cel::common::ast::operators::{LOGICAL_NOT, NEGATE};

use self::Library::{Collections, Digests, Encodings, Format, Math, Network};

#[derive(Debug, PartialEq)]
pub(crate) struct Function {
    pub name: &'static str,
    /// How many arguments the function takes, counting a method's target.
    pub arguments: RangeInclusive<usize>,
    /// An example of a call, for messages. It is empty for the internal functions, which cannot be called by name.
    pub usage: &'static str,
    /// The arguments from this one on must be integers, if they are numbers.
    pub integers_from: usize,
    pub library: Library,
}

/// The group of functions, and so the module of `eval`, that implements a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Library {
    Core,
    Collections,
    Digests,
    Encodings,
    Format,
    Math,
    Network,
}

const fn function(name: &'static str, arguments: RangeInclusive<usize>, usage: &'static str) -> Function {
    Function { name, arguments, usage, integers_from: usize::MAX, library: Library::Core }
}

/// `@optional` marks a value whose fields may be missing, and `@header` looks up a header in any case.
static FUNCTIONS: &[Function] = &[
    function(LOGICAL_NOT, 1..=1, ""),
    function(NEGATE, 1..=1, ""),
    function("@optional", 1..=1, ""),
    function("@header", 2..=2, ""),
    function("sum", 1..=1, "sum(list)"),
    function("round", 1..=2, "round(number, places)").integers_from(1),
    function("fixed", 2..=2, "fixed(number, places)").integers_from(1),
    function("abs", 1..=1, "abs(number)"),
    function("floor", 1..=1, "floor(number)"),
    function("ceil", 1..=1, "ceil(number)"),
    function("merge", 1..=usize::MAX, "merge(object, object)"),
    function("flatten", 1..=2, "list.flatten(depth)").integers_from(1),
    function("chunk", 2..=2, "chunk(list, size)").integers_from(1),
    function("range", 1..=3, "range(start, end, step)").integers_from(0),
    function("min", 1..=usize::MAX, "min(list)"),
    function("max", 1..=usize::MAX, "max(list)"),
    function("size", 1..=1, "size(value)"),
    function("slice", 3..=3, "list.slice(start, end)").integers_from(1),
    function("reverse", 1..=1, "list.reverse()"),
    function("sort", 1..=1, "list.sort()"),
    function("distinct", 1..=1, "list.distinct()"),
    function("join", 1..=2, "list.join(separator)"),
    function("hasValue", 1..=1, "optional.hasValue()"),
    function("value", 1..=1, "optional.value()"),
    function("or", 2..=2, "optional.or(other)"),
    function("orValue", 2..=2, "optional.orValue(default)"),
    function("type", 1..=1, "type(value)"),
    function("dyn", 1..=1, "dyn(value)"),
    function("raw", 1..=1, "raw(text)"),
    function("escapeXml", 1..=1, "escapeXml(text)"),
    function("int", 1..=1, "int(value)"),
    function("uint", 1..=1, "uint(value)"),
    function("double", 1..=1, "double(value)"),
    function("string", 1..=1, "string(value)"),
    function("bool", 1..=1, "bool(value)"),
    function("bytes", 1..=1, "bytes(string)"),
    function("timestamp", 1..=2, "timestamp(string, zone)").integers_from(0),
    function("duration", 1..=1, "duration(string)"),
    function("base64.decode", 1..=1, "base64.decode(string)"),
    function("contains", 2..=2, "string.contains(part)"),
    function("startsWith", 2..=2, "string.startsWith(part)"),
    function("endsWith", 2..=2, "string.endsWith(part)"),
    function("matches", 2..=2, "string.matches(pattern)"),
    function("indexOf", 2..=3, "string.indexOf(part)").integers_from(2),
    function("lastIndexOf", 2..=3, "string.lastIndexOf(part)").integers_from(2),
    function("charAt", 2..=2, "string.charAt(index)").integers_from(1),
    function("substring", 2..=3, "string.substring(start, end)").integers_from(1),
    function("replace", 3..=4, "string.replace(old, new)").integers_from(3),
    function("split", 2..=3, "string.split(separator)").integers_from(2),
    function("trim", 1..=1, "string.trim()"),
    function("lowerAscii", 1..=1, "string.lowerAscii()"),
    function("upperAscii", 1..=1, "string.upperAscii()"),
    function("strings.quote", 1..=1, "strings.quote(string)"),
    function("getFullYear", 1..=2, "time.getFullYear(zone)"),
    function("getMonth", 1..=2, "time.getMonth(zone)"),
    function("getDate", 1..=2, "time.getDate(zone)"),
    function("getDayOfMonth", 1..=2, "time.getDayOfMonth(zone)"),
    function("getDayOfWeek", 1..=2, "time.getDayOfWeek(zone)"),
    function("getDayOfYear", 1..=2, "time.getDayOfYear(zone)"),
    function("getHours", 1..=2, "time.getHours(zone)"),
    function("getMinutes", 1..=2, "time.getMinutes(zone)"),
    function("getSeconds", 1..=2, "time.getSeconds(zone)"),
    function("getMilliseconds", 1..=2, "time.getMilliseconds(zone)"),
    Collections.function("pick", 2..=2, "pick(object, names)"),
    Collections.function("omit", 2..=2, "omit(object, names)"),
    Collections.function("first", 1..=1, "list.first()"),
    Collections.function("last", 1..=1, "list.last()"),
    Collections.function("sets.contains", 2..=2, "sets.contains(list, sublist)"),
    Collections.function("sets.equivalent", 2..=2, "sets.equivalent(list, list)"),
    Collections.function("sets.intersects", 2..=2, "sets.intersects(list, list)"),
    Collections.function("optional.ofNonZeroValue", 1..=1, "optional.ofNonZeroValue(value)"),
    Collections.function("optional.unwrap", 1..=1, "optional.unwrap(list)"),
    Digests.function("hmac", 3..=3, "hmac('sha256', key, data)"),
    Digests.function("md5", 1..=1, "md5(data)"),
    Digests.function("sha1", 1..=1, "sha1(data)"),
    Digests.function("sha256", 1..=1, "sha256(data)"),
    Digests.function("sha384", 1..=1, "sha384(data)"),
    Digests.function("sha512", 1..=1, "sha512(data)"),
    Digests.function("secureEquals", 2..=2, "secureEquals(a, b)"),
    Encodings.function("parseJson", 1..=1, "parseJson(text)"),
    Encodings.function("parseJsonLines", 1..=1, "parseJsonLines(text)"),
    Encodings.function("parseXml", 1..=2, "parseXml(text, namesOfLists)"),
    Encodings.function("toJson", 1..=1, "toJson(value)"),
    Encodings.function("base64.encode", 1..=1, "base64.encode(bytes)"),
    Encodings.function("base64url.encode", 1..=1, "base64url.encode(bytes)"),
    Encodings.function("base64url.decode", 1..=1, "base64url.decode(string)"),
    Encodings.function("hex", 1..=1, "hex(bytes)"),
    Encodings.function("hex.decode", 1..=1, "hex.decode(string)"),
    Encodings.function("urlEncode", 1..=1, "urlEncode(text)"),
    Encodings.function("urlDecode", 1..=1, "urlDecode(text)"),
    Format.function("format", 2..=2, "'%s costs %.2f'.format([name, price])"),
    Math.function("math.abs", 1..=1, "math.abs(number)"),
    Math.function("math.sign", 1..=1, "math.sign(number)"),
    Math.function("math.ceil", 1..=1, "math.ceil(number)"),
    Math.function("math.floor", 1..=1, "math.floor(number)"),
    Math.function("math.round", 1..=1, "math.round(number)"),
    Math.function("math.trunc", 1..=1, "math.trunc(number)"),
    Math.function("math.sqrt", 1..=1, "math.sqrt(number)"),
    Math.function("math.isNaN", 1..=1, "math.isNaN(number)"),
    Math.function("math.isInf", 1..=1, "math.isInf(number)"),
    Math.function("math.isFinite", 1..=1, "math.isFinite(number)"),
    Math.function("math.bitNot", 1..=1, "math.bitNot(integer)").integers_from(0),
    Math.function("math.bitAnd", 2..=2, "math.bitAnd(integer, integer)").integers_from(0),
    Math.function("math.bitOr", 2..=2, "math.bitOr(integer, integer)").integers_from(0),
    Math.function("math.bitXor", 2..=2, "math.bitXor(integer, integer)").integers_from(0),
    Math.function("math.bitShiftLeft", 2..=2, "math.bitShiftLeft(integer, bits)").integers_from(0),
    Math.function("math.bitShiftRight", 2..=2, "math.bitShiftRight(integer, bits)").integers_from(0),
    Network.function("ip", 1..=1, "ip(string)"),
    Network.function("isIP", 1..=1, "isIP(string)"),
    Network.function("ip.isCanonical", 1..=1, "ip.isCanonical(string)"),
    Network.function("cidr", 1..=1, "cidr(string)"),
    Network.function("isCIDR", 1..=1, "isCIDR(string)"),
    Network.function("family", 1..=1, "address.family()"),
    Network.function("isUnspecified", 1..=1, "address.isUnspecified()"),
    Network.function("isLoopback", 1..=1, "address.isLoopback()"),
    Network.function("isGlobalUnicast", 1..=1, "address.isGlobalUnicast()"),
    Network.function("isLinkLocalUnicast", 1..=1, "address.isLinkLocalUnicast()"),
    Network.function("isLinkLocalMulticast", 1..=1, "address.isLinkLocalMulticast()"),
    Network.function("containsIP", 2..=2, "range.containsIP(address)"),
    Network.function("containsCIDR", 2..=2, "range.containsCIDR(range)"),
    Network.function("masked", 1..=1, "range.masked()"),
    Network.function("prefixLength", 1..=1, "range.prefixLength()"),
];

/// The names that CEL's extensions have for the functions above.
const ALIASES: &[(&str, &str)] = &[
    ("math.greatest", "max"),
    ("math.least", "min"),
    ("lists.range", "range"),
    ("optional.of", "@optional"),
    ("unwrapOpt", "optional.unwrap"),
];

impl Library {
    const fn function(
        self,
        name: &'static str,
        arguments: RangeInclusive<usize>,
        usage: &'static str,
    ) -> Function {
        Function { library: self, ..function(name, arguments, usage) }
    }
}

impl Function {
    const fn integers_from(self, integers_from: usize) -> Self {
        Self { integers_from, ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    /// The names that an expression can call.
    pub fn names() -> impl Iterator<Item = &'static str> {
        let public = FUNCTIONS.iter().filter(|function| !function.usage.is_empty());
        public.map(|function| function.name).chain(ALIASES.iter().map(|(alias, _)| *alias))
    }
}
