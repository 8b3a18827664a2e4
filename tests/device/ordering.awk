# Follows every path through each kernel, and checks what may be in flight at each access.
#
# Input: llvm-symbolizer's inlined frames for each address, then llvm-objdump's disassembly.
# `target` names the GPU. Instructions that come from the function `without` are ignored.

BEGIN {
    # What must not be in flight, or left undone, at each kind of access.
    not_after["packet"] = "unreleased"
    not_after["note"] = "packet write_back"
    not_after["write_cursor"] = "packet write_back"
    not_after["doorbell"] = "packet write_cursor doorbell"
    not_after["turn"] = "packet write_back doorbell"
    not_after["acquire"] = not_after["scalar_acquire"] = "poll"

    # gfx90a has no scope bits on stores; its uncached pages do that work.
    old = target == "gfx90a"
    system_store = old ? "" : " sc0 sc1"
    system_load = old ? " glc" : " sc0 sc1"
    write_back = old ? "buffer_wbl2" : "buffer_wbl2 sc0 sc1"
    invalidate = old ? "buffer_invl2" : "buffer_inv sc0 sc1"
}

function number(hex,    value, i) {
    for (i = 1; i <= length(hex); i++)
        value = value * 16 + index("0123456789abcdef", tolower(substr(hex, i, 1))) - 1
    return value + 0
}

function complain(at, text) {
    printf "%s: %s at %x: %s: %s\n", target, kernel[at], at, code[at], text
    failed = 1
}

function comes_from(at, name) {
    return index(origins[at], " " name " ")
}

function kind_of(at,    text) {
    text = code[at]
    if (without != "" && comes_from(at, without))
        return ""
    if (text ~ /^(flat|scratch)_|^buffer_(load|store)|^s_(swappc|setpc)/)
        complain(at, "this escapes the check")
    if (text ~ /^s_waitcnt.* vmcnt\(0\)/)
        return "wait"
    if (text == write_back)
        return "write_back"
    if (text == invalidate)
        return "acquire"
    if (text == "s_dcache_inv")
        return "scalar_acquire"
    if (text ~ /^global_load/ && comes_from(at, "anvil_system_load"))
        return "poll"
    if (text ~ /^global_atomic_swap/)
        return "note"
    if (text ~ /^global_atomic_(add|sub)/ && comes_from(at, "anvil_end_turn"))
        return "turn"
    if (text !~ /^global_store_dwordx/ || comes_from(at, "anvil_gpu_store"))
        return ""
    if (comes_from(at, "anvil_system_store_unit"))
        return "packet"
    if (comes_from(at, "anvil_system_store_doorbell"))
        return "doorbell"
    if (comes_from(at, "anvil_ring_doorbell"))
        return "write_cursor"
    complain(at, "a store of unknown origin")
}

# Marks all that `from` leads to before an instruction of the kind `until`.
function spread(state, from, until,    stack, depth, at) {
    stack[depth = 1] = from
    while (depth) {
        at = stack[depth--]
        if ((at, state) in reaches)
            continue
        reaches[at, state] = 1
        if (kind[at] == until)
            continue
        if (at in following)
            stack[++depth] = following[at]
        if (at in branch)
            stack[++depth] = branch[at]
    }
}

function expect(name, what, wanted) {
    if (((name, what) in has) != wanted)
        complain(entry[name], "the kernel " (wanted ? "lacks a step: " : "has a needless step: ") what)
}

NR == FNR {
    if (/^0x/)
        at = number(substr($1, 3))
    else
        origins[at] = origins[at] " " $1 " "
    next
}

/^[0-9a-f]+ <.*>:$/ {
    name = substr($2, 2, length($2) - 3)
    entry[name] = number($1)
    kernels++
}

match($0, /\/\/ [0-9A-F]+:/) {
    at = number(substr($0, RSTART + 3, RLENGTH - 4))
    text = substr($0, 1, RSTART - 1)
    gsub(/^[ \t]+|[ \t]+$/, "", text)
    code[at] = text
    kernel[at] = name
    if (kernel[previous] == name && code[previous] !~ /^s_(branch|endpgm)/)
        following[previous] = at
    if (text ~ /^s_c?branch/ && match($0, /\+0x[0-9a-f]+>/))
        branch[at] = entry[name] + number(substr($0, RSTART + 3, RLENGTH - 4))
    has[name, kind[at] = kind_of(at)] = 1
    previous = at
}

END {
    for (name in entry) {
        releases = name !~ /^(copy_released|barrier|quiet|wait)$/
        if (releases)
            spread("unreleased", entry[name], "write_back")
        expect(name, "write_back", releases)
        expect(name, "acquire", name ~ /^(quiet|wait)$/)
        expect(name, "scalar_acquire", name ~ /^(quiet|wait)$/)
        for (count = split("packet note write_cursor doorbell turn", steps); count; count--)
            expect(name, steps[count], name != "wait")
    }
    for (at in code)
        if (kind[at] != "" && kind[at] != "wait")
            spread(kind[at], following[at], "wait")

    for (at in code) {
        for (count = split(not_after[kind[at]], states); count; count--)
            if ((at, states[count]) in reaches)
                complain(at, "this " kind[at] " may overtake: " states[count])
        if (kind[at] ~ /^(packet|write_cursor|doorbell)$/ && code[at] !~ system_store "$" ||
            kind[at] == "poll" && code[at] !~ system_load "$")
            complain(at, "this is not of system scope")
    }
    exit failed || !kernels
}
