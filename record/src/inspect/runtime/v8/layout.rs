//! Where V8 keeps the names of functions, as Node.js publishes it for debuggers.

use super::super::language::LoadedRuntime;
use super::super::memory::Memory;

/// Offsets in bytes, and the numbers of types.
pub struct Layout {
    pub frame_function: i64,
    pub frame_context: i64,
    pub map_type: u64,
    pub function_type: u16,
    pub function_shared: u64,
    pub function_context: u64,
    pub shared_type: u16,
    pub shared_name: u64,
    pub shared_script: u64,
    pub script_type: u16,
    pub script_name: u64,
    pub scope_type: u16,
    pub scope_variable_count: u64,
    pub scope_variables: u64,
    pub first_non_string_type: u16,
    pub string_length: u64,
    pub string_value: u64,
    /// Also the first half of a concatenation.
    pub string_actual: u64,
}

impl Layout {
    /// `None` also for a build with compressed pointers.
    pub fn read(loaded: &LoadedRuntime, memory: &Memory) -> Option<Self> {
        // A field's symbol ends in its C++ type, which changes from version to version.
        let value = |start: &str| {
            let is_it = |name: &str| {
                name.strip_prefix("v8dbg_").is_some_and(|name| name.starts_with(start))
            };
            Some(
                memory
                    .u32(loaded.symbols.iter().find(|(name, _)| is_it(name))?.1, 0)?
                    .cast_signed(),
            )
        };
        let offset = |start| u64::try_from(value(start)?).ok();
        let kind = |start| u16::try_from(value(start)?).ok();
        let slot = |start| Some(8 + 8 * offset(start)?);
        (value("SmiShiftSize")? == 31).then_some(())?;
        Some(Self {
            frame_function: value("off_fp_function")?.into(),
            frame_context: value("off_fp_context")?.into(),
            map_type: offset("class_Map__instance_type__")?,
            function_type: kind("type_JSFunction__")?,
            function_shared: offset("class_JSFunction__shared__")?,
            function_context: offset("class_JSFunction__context__")?,
            shared_type: kind("type_SharedFunctionInfo__")?,
            shared_name: offset("class_SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: offset("class_SharedFunctionInfo__script_")?,
            script_type: kind("type_Script__")?,
            script_name: offset("class_Script__name__")?,
            scope_type: kind("type_ScopeInfo__")?,
            scope_variable_count: slot("scopeinfo_idx_ncontextlocals")?,
            scope_variables: slot("scopeinfo_idx_first_vars")?,
            first_non_string_type: kind("FirstNonstringType")?,
            string_length: offset("class_String__length__")?,
            string_value: offset("class_SeqOneByteString__chars__")?,
            string_actual: offset("class_ThinString__actual__")?,
        })
    }
}
