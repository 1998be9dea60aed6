//! Rewrites a C++20 symbol into one that `cpp_demangle` can read.
//!
//! Constraints, declarations of template parameters and module names are left out. No name shows
//! them, but they take part in the numbering of substitutions, so those are numbered anew. A
//! template argument or parameter that cannot do without them becomes `...`.
//!
//! The methods are named after the productions of the Itanium C++ ABI.

const MAX_DEPTH: usize = 96;
/// The type that reads `...`.
const ELLIPSIS: &str = "z";

/// What a substitution stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Candidate {
    /// With its number in the output.
    Kept(usize),
    Dropped,
    Module,
}

#[derive(Default)]
struct Rewriter<'a> {
    rest: &'a str,
    output: String,
    candidates: Vec<Candidate>,
    kept_count: usize,
    /// Compilers disagree on the numbers from this one on.
    doubtful_from: Option<usize>,
    /// The present argument or parameter cannot be written.
    is_spoiled: bool,
    /// Template arguments that follow belong to the operator, not to its type.
    is_in_conversion: bool,
    depth: usize,
}

/// The result has no parameters. `None` if the symbol is not understood.
pub fn simplified(symbol: &str) -> Option<String> {
    let mut rewriter = Rewriter { rest: symbol, ..Rewriter::default() };
    rewriter.expect("_Z")?;
    // A thunk's offsets.
    for (kind, offsets) in [("Th", 1), ("Tv", 2)] {
        if rewriter.copy(kind) {
            for _ in 0..offsets {
                rewriter.copy("n");
                rewriter.number_and("_")?;
            }
        }
    }
    rewriter.name()?;
    (!rewriter.is_spoiled).then(|| rewriter.output + "vv")
}

impl<'a> Rewriter<'a> {
    fn is_at(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.rest.starts_with(start))
    }

    fn is_at_digit(&self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn copy(&mut self, text: &str) -> bool {
        self.skip(text).then(|| self.output.push_str(text)).is_some()
    }

    fn copy_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.copy(text))
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.copy(text).then_some(())
    }

    fn copy_bytes(&mut self, count: usize) -> Option<&'a str> {
        let text = self.rest.get(..count)?;
        self.expect(text).map(|()| text)
    }

    fn copy_while(&mut self, is_part: impl Fn(char) -> bool) -> Option<&'a str> {
        self.copy_bytes(self.rest.len() - self.rest.trim_start_matches(is_part).len())
    }

    /// The number may be missing.
    fn number_and(&mut self, end: &str) -> Option<()> {
        self.copy_while(|c| c.is_ascii_digit())?;
        self.expect(end)
    }

    fn until(&mut self, end: &str, item: fn(&mut Self) -> Option<()>) -> Option<()> {
        while !self.copy(end) {
            item(self)?;
        }
        Some(())
    }

    /// Every cycle in the grammar goes through this.
    fn nested(&mut self, part: fn(&mut Self) -> Option<()>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        part(self).map(|()| self.depth -= 1)
    }

    fn add_candidate(&mut self) {
        self.candidates.push(Candidate::Kept(self.kept_count));
        self.kept_count += 1;
    }

    fn doubt_later_numbers(&mut self) {
        self.doubtful_from.get_or_insert(self.candidates.len());
    }

    /// Writes `stand_in` in the place of a part that turns out to be spoiled.
    fn or_else(
        &mut self,
        stand_in: &str,
        part: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let (length, first, kept_count) =
            (self.output.len(), self.candidates.len(), self.kept_count);
        let was_spoiled = std::mem::take(&mut self.is_spoiled);
        part(self)?;
        if std::mem::replace(&mut self.is_spoiled, was_spoiled) {
            self.output.replace_range(length.., stand_in);
            self.kept_count = kept_count;
            let kept = self.candidates[first..].iter_mut().filter(|of| **of != Candidate::Module);
            kept.for_each(|candidate| *candidate = Candidate::Dropped);
        }
        Some(())
    }

    fn leave_out(&mut self, part: fn(&mut Self) -> Option<()>) -> Option<()> {
        self.or_else("", |this| this.nested(part).map(|()| this.is_spoiled = true))
    }

    fn requires_clause(&mut self) -> Option<()> {
        if self.skip("Q") { self.leave_out(Self::expression) } else { Some(()) }
    }

    /// That of a function in which something else is declared, up to the `E` behind it.
    fn encoding(&mut self) -> Option<()> {
        self.name()?;
        self.until("E", Self::parameter)
    }

    fn parameter(&mut self) -> Option<()> {
        self.or_else(ELLIPSIS, Self::type_)?;
        self.requires_clause()
    }

    fn name(&mut self) -> Option<()> {
        if self.copy("N") {
            return self.nested(Self::nested_name);
        } else if self.copy("Z") {
            return self.nested(Self::local_name);
        }
        let is_substitution = self.is_at_substitution();
        if is_substitution {
            self.substitution()?;
        } else {
            self.copy("St");
            self.nested(Self::unqualified_name)?;
        }
        if !is_substitution && self.is_at(&["I"]) {
            self.add_candidate();
        }
        self.template_args()
    }

    fn nested_name(&mut self) -> Option<()> {
        // An explicit object parameter.
        self.skip("H");
        self.copy_while(|c| "rVKRO".contains(c))?;
        self.copy("St");
        if self.is_at_substitution() {
            self.substitution()?;
        }
        while !self.copy("E") {
            match self.rest.as_bytes() {
                [b'I', ..] => self.template_args(),
                [b'T', ..] => self.template_param(),
                [b'D', b't' | b'T', ..] => self.decltype(),
                _ => self.unqualified_name(),
            }?;
            if !self.is_at(&["E"]) {
                self.add_candidate();
            }
            self.copy("M");
        }
        Some(())
    }

    fn local_name(&mut self) -> Option<()> {
        self.encoding()?;
        if self.copy("d") {
            self.number_and("_")?;
        }
        self.name()?;
        match self.rest.as_bytes() {
            [b'_', b'_', b'0'..=b'9', ..] => self.expect("__").and_then(|()| self.number_and("_")),
            [b'_', b'0'..=b'9', ..] => self.copy_bytes(2).map(drop),
            _ => Some(()),
        }
    }

    fn unqualified_name(&mut self) -> Option<()> {
        if let Some((Candidate::Module, rest)) = self.numbered_substitution() {
            self.rest = rest;
        }
        while self.skip("WP") || self.skip("W") {
            self.leave_out(Self::source_name)?;
            self.candidates.push(Candidate::Module);
        }
        // A constrained friend.
        self.skip("F");
        self.copy("L");
        if self.is_at_digit() {
            self.source_name()?;
        } else if self.copy("Ut") {
            self.number_and("_")?;
        } else if self.copy("Ul") {
            self.closure_type_name()?;
        } else if self.copy_any(&["CI1", "CI2"]) {
            self.type_()?;
        } else if self.is_at(&["C", "D0", "D1", "D2", "D4", "D5"]) {
            self.copy_bytes(2)?;
        } else {
            self.operator_name()?;
        }
        while self.copy("B") {
            self.source_name()?;
        }
        Some(())
    }

    fn source_name(&mut self) -> Option<()> {
        let length = self.copy_while(|c| c.is_ascii_digit())?.parse().ok()?;
        self.copy_bytes(length).map(drop)
    }

    fn operator_name(&mut self) -> Option<()> {
        match self
            .copy_bytes(2)
            .filter(|code| code.starts_with(|c: char| c.is_ascii_lowercase()))?
        {
            "cv" => {
                self.is_in_conversion = true;
                self.type_().map(|()| self.is_in_conversion = false)
            }
            "li" => self.source_name(),
            _ => Some(()),
        }
    }

    fn closure_type_name(&mut self) -> Option<()> {
        while self.is_at_template_param_decl() {
            self.leave_out(Self::template_param_decl)?;
        }
        self.requires_clause()?;
        self.until("E", Self::parameter)?;
        self.number_and("_")
    }

    fn is_at_template_param_decl(&self) -> bool {
        self.is_at(&["Ty", "Tk", "Tn", "Tt", "Tp"])
    }

    fn template_param_decl(&mut self) -> Option<()> {
        match self.copy_bytes(2)? {
            "Ty" => Some(()),
            "Tk" => self.name(),
            "Tn" => self.type_(),
            "Tp" => self.nested(Self::template_param_decl),
            "Tt" => self.until("E", |this| {
                this.nested(Self::template_param_decl)?;
                this.requires_clause()
            }),
            _ => None,
        }
    }

    /// If there are any.
    fn template_args(&mut self) -> Option<()> {
        if !self.copy("I") {
            return Some(());
        }
        let was_in_conversion = std::mem::take(&mut self.is_in_conversion);
        self.until("E", |this| {
            this.template_arg()?;
            this.requires_clause()
        })?;
        self.is_in_conversion = was_in_conversion;
        Some(())
    }

    fn template_arg(&mut self) -> Option<()> {
        if self.is_at_template_param_decl() {
            self.leave_out(Self::template_param_decl)?;
        }
        self.or_else(ELLIPSIS, |this| {
            this.nested(|this| match this.rest.as_bytes().first()? {
                b'J' => this.expect("J").and_then(|()| this.until("E", Self::template_arg)),
                b'X' => this.expect("X").and_then(|()| this.until("E", Self::expression)),
                b'L' => this.expr_primary(),
                _ => this.type_(),
            })
        })
    }

    fn template_param(&mut self) -> Option<()> {
        self.expect("T")?;
        // That of an inner template.
        if self.copy("L") {
            self.is_spoiled = true;
            self.number_and("_")?;
        }
        self.number_and("_")
    }

    /// What `S_` or `S<number>_` stands for, and what follows it.
    fn numbered_substitution(&self) -> Option<(Candidate, &'a str)> {
        let digits = self.rest.strip_prefix('S')?;
        let rest =
            digits.trim_start_matches(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
        let number = match &digits[..digits.len() - rest.len()] {
            "" => 0,
            digits => usize::from_str_radix(digits, 36).ok()?.checked_add(1)?,
        };
        let candidate = match self.doubtful_from {
            Some(first) if number >= first => Candidate::Dropped,
            _ => *self.candidates.get(number)?,
        };
        Some((candidate, rest.strip_prefix('_')?))
    }

    /// `St` and a module only begin a name.
    fn is_at_substitution(&self) -> bool {
        self.is_at(&["Sa", "Sb", "Ss", "Si", "So", "Sd"])
            || self.numbered_substitution().is_some_and(|(of, _)| of != Candidate::Module)
    }

    fn substitution(&mut self) -> Option<()> {
        let Some((candidate, rest)) = self.numbered_substitution() else {
            return self.copy_bytes(2).map(drop);
        };
        self.rest = rest;
        match candidate {
            Candidate::Kept(number) => {
                let digits = number.checked_sub(1).map(base_36).unwrap_or_default();
                self.output.extend(["S", &digits, "_"]);
            }
            _ => self.is_spoiled = true,
        }
        Some(())
    }

    fn type_(&mut self) -> Option<()> {
        match self.rest.as_bytes() {
            // Clang counts `auto` as a candidate in some releases.
            [b'D', b'a' | b'c', ..] => {
                self.doubt_later_numbers();
                self.copy_bytes(2).map(drop)
            }
            [b'D', b'd' | b'e' | b'f' | b'h' | b'i' | b'n' | b's' | b'u', ..] => {
                self.copy_bytes(2).map(drop)
            }
            [code @ b'a'..=b'z', ..] if !b"ru".contains(code) => self.copy_bytes(1).map(drop),
            _ if self.is_at_substitution() => {
                self.substitution()?;
                if self.is_at(&["I"]) && !self.is_in_conversion {
                    self.template_args()?;
                    self.add_candidate();
                }
                Some(())
            }
            _ => self.nested(Self::compound_type).map(|()| self.add_candidate()),
        }
    }

    fn compound_type(&mut self) -> Option<()> {
        const FUNCTION: [&str; 3] = ["F", "Do", "DO"];
        let is_qualified = !self.copy_while(|c| "rVK".contains(c))?.is_empty();
        if self.is_at(&FUNCTION) {
            self.function_type()
        } else if is_qualified || self.copy_any(&["P", "R", "O", "C", "G", "Dp"]) {
            self.type_()
        } else if self.copy("M") {
            self.type_().and_then(|()| self.type_())
        } else if self.copy_any(&["A", "Dv"]) {
            if !self.is_at_digit() && !self.is_at(&["_"]) {
                self.expression()?;
            }
            self.number_and("_").and_then(|()| self.type_())
        } else if self.is_at(&["Dt", "DT"]) {
            self.decltype()
        } else if self.copy_any(&["Dk", "DK"]) {
            self.is_spoiled = true;
            self.name().map(|()| self.doubt_later_numbers())
        } else if self.copy("u") {
            self.simple_id()
        } else if self.copy_any(&["Ts", "Tu", "Te"]) || !self.is_at(&["T"]) {
            self.name()
        } else {
            self.template_param()?;
            if self.is_at(&["I"]) && !self.is_in_conversion {
                self.add_candidate();
                self.template_args()?;
            }
            Some(())
        }
    }

    fn function_type(&mut self) -> Option<()> {
        if self.copy("DO") {
            self.until("E", Self::expression)?;
        }
        self.copy("Do");
        self.expect("F")?;
        self.copy("Y");
        while !self.copy_any(&["E", "RE", "OE"]) {
            self.type_()?;
        }
        Some(())
    }

    fn decltype(&mut self) -> Option<()> {
        self.copy_bytes(2)?;
        self.until("E", Self::expression)
    }

    fn expr_primary(&mut self) -> Option<()> {
        if self.copy_any(&["L_Z", "LZ"]) {
            return self.encoding();
        }
        self.expect("L")?;
        self.type_()?;
        self.copy_while(|c| c != 'E')?;
        self.expect("E")
    }

    /// It is only passed over.
    fn expression(&mut self) -> Option<()> {
        self.is_spoiled = true;
        self.copy("gs");
        self.nested(|this| match this.rest.as_bytes() {
            [b'L', ..] => this.expr_primary(),
            [b'T', ..] => this.template_param().and_then(|()| this.template_args()),
            [b'f', b'p', b'T', ..] => this.expect("fpT"),
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => {
                this.copy_while(|c| c != '_').and_then(|_| this.expect("_"))
            }
            [b'u', b'0'..=b'9', ..] => {
                this.expect("u").and_then(|()| this.source_name())?;
                this.until("E", Self::template_arg)
            }
            [b'0'..=b'9', ..] | [b'o' | b'd', b'n', ..] => this.base_unresolved_name(),
            _ => this.operation(),
        })
    }

    fn operation(&mut self) -> Option<()> {
        let operands = match self.copy_bytes(2)? {
            "sr" => return self.qualified_unresolved_name(),
            "cl" | "cp" | "il" => return self.until("E", Self::expression),
            "tl" => return self.type_().and_then(|()| self.until("E", Self::expression)),
            "sP" => return self.until("E", Self::template_arg),
            "rq" => return self.until("E", Self::requirement),
            "rQ" => {
                return self
                    .until("_", Self::type_)
                    .and_then(|()| self.until("E", Self::requirement));
            }
            "ti" | "st" | "at" => return self.type_(),
            "nw" | "na" => {
                self.until("_", Self::expression).and_then(|()| self.type_())?;
                self.copy_any(&["pi", "il"]);
                return self.until("E", Self::expression);
            }
            "cv" | "dc" | "sc" | "cc" | "rc" => {
                self.type_()?;
                return if self.copy("_") {
                    self.until("E", Self::expression)
                } else {
                    self.expression()
                };
            }
            // A fold, and its operator.
            "fl" | "fr" => self.copy_bytes(2).map(|_| 1)?,
            "fL" | "fR" => self.copy_bytes(2).map(|_| 2)?,
            "pp" | "mm" => {
                self.copy("_");
                1
            }
            "tr" => 0,
            "ps" | "ng" | "ad" | "de" | "co" | "nt" | "aw" | "dl" | "da" | "sz" | "az" | "sZ"
            | "sp" | "nx" | "tw" | "te" => 1,
            "qu" | "dX" => 3,
            "so" | "mc" => return None,
            code if code.starts_with(|c: char| c.is_ascii_lowercase()) => 2,
            _ => return None,
        };
        (0..operands).try_for_each(|_| self.expression())
    }

    fn requirement(&mut self) -> Option<()> {
        match self.copy_bytes(1)? {
            "T" => self.type_(),
            "Q" => self.expression(),
            "X" => {
                self.expression()?;
                self.copy("N");
                if self.copy("R") { self.name() } else { Some(()) }
            }
            _ => None,
        }
    }

    fn qualified_unresolved_name(&mut self) -> Option<()> {
        if self.is_at_digit() {
            self.until("E", Self::simple_id)?;
        } else {
            // GCC writes a type here, and Clang something like one, with fewer candidates.
            self.doubt_later_numbers();
            self.type_()?;
        }
        self.base_unresolved_name()
    }

    fn base_unresolved_name(&mut self) -> Option<()> {
        let is_destructor = self.copy("dn");
        if self.is_at_digit() {
            self.simple_id()
        } else if is_destructor {
            self.type_()
        } else {
            self.copy("on");
            self.operator_name().and_then(|()| self.template_args())
        }
    }

    fn simple_id(&mut self) -> Option<()> {
        self.source_name().and_then(|()| self.template_args())
    }
}

fn base_36(number: usize) -> String {
    let higher = if number < 36 { String::new() } else { base_36(number / 36) };
    format!("{higher}{}", char::from(b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[number % 36]))
}
