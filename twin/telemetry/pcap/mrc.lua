-- Wireshark dissector for MRC (Multipath Reliable Connection) over UDP, and for its SRv6 uSIDs.
--
--     wireshark -X lua_script:mrc.lua capture.pcap
--
-- Three protocols are added: mrc; usid, for the outer destination address; and hop, for the
-- ports that mrc-twin writes into MAC addresses. Other traffic goes to its usual dissectors.

local mrc = Proto("mrc", "Multipath Reliable Connection")
local usid = Proto("usid", "SRv6 uSID Path")
local hop = Proto("hop", "Fabric Hop")

local ROCE_PORT, IP_PROTO_IPV6, IP_PROTO_UDP = 4791, 41, 17
local IPV6_BYTES, UDP_BYTES, BTH_BYTES, ICRC_BYTES = 40, 8, 12, 4
local PSN_MODULUS = 0x1000000

local OPCODES = {
    [0xC6] = "Write First",
    [0xC7] = "Write Middle",
    [0xC8] = "Write Last",
    [0xC9] = "Write Last with Immediate",
    [0xCA] = "Write Only",
    [0xCB] = "Write Only with Immediate",
    [0xD1] = "Transport ACK",
    [0xD8] = "Endpoint Request",
    [0xD9] = "Endpoint Response",
    [0xDC] = "SACK",
    [0xDD] = "NACK",
    [0xDE] = "Probe",
}
local LAST_WRITE_OPCODE = 0xCB
local PATH_ADVICE = { [0] = "None", "Skip once", "Always skip", "Reserved" }
local ENDPOINT_OPS = { [0] = "Port status update", "EV probe" }
local NACK_REASONS = {
    [0x01] = "TRIMMED",
    [0x02] = "TRIMMED_LASTHOP",
    [0x06] = "NO_BITMAP",
    [0x07] = "NO_PKT_BUFFER",
    [0x0A] = "NO_RESOURCE",
    [0x0B] = "PSN_OOR_WINDOW",
    [0x19] = "UNEXP_EVENT",
}
local SYNDROMES = {
    [0x1F] = "ACK",
    [0x61] = "NAK: invalid request",
    [0x62] = "NAK: remote access error",
    [0x63] = "NAK: remote operational error",
}

-- Headers are tables. A row is: offset, bytes, name, label, and then any options.

local mrc_fields = {}

local function declare(kind, name, label, ...)
    local field = ProtoField[kind]("mrc." .. name, label, ...)
    table.insert(mrc_fields, field)
    return field
end

local function header(name, title, size, rows)
    local by_name = {}
    for _, row in ipairs(rows) do
        local full_name, bits = name .. "." .. row[3], 8 * row[2]
        if row.flag then
            row.field = declare("bool", full_name, row[4], bits, nil, row.flag)
        else
            local kind, radix = (row.signed and "int" or "uint") .. bits, row.base or base.DEC
            row.field = declare(kind, full_name, row[4], radix, row.names, row.mask)
        end
        by_name[row[3]] = row
    end
    return { item = declare("none", name, title), size = size, rows = rows, by_name = by_name }
end

local BTH = header("bth", "Base Transport Header", BTH_BYTES, {
    { 0, 1, "opcode", "Opcode", base = base.HEX, names = OPCODES },
    { 1, 1, "se", "Solicited event", flag = 0x80 },
    { 1, 1, "m", "Migration", flag = 0x40 },
    { 1, 1, "pad", "Pad count", mask = 0x30 },
    { 1, 1, "tver", "Version", mask = 0x0F },
    { 2, 2, "p_key", "Partition key", base = base.HEX },
    { 5, 3, "qp", "Destination QP" },
    { 8, 1, "ar", "Acknowledgement requested", flag = 0x80 },
    { 8, 1, "rtx", "Retransmission", flag = 0x20 },
    { 8, 1, "ts", "Timestamp header present", flag = 0x10 },
    { 9, 3, "psn", "PSN" },
})
local METH = header("meth", "Message Header (METH)", 4, {
    { 0, 2, "rqmsn", "Receive queue message number" },
    { 2, 2, "msn", "Message number" },
})
local TSETH = header("tseth", "Timestamp Header (TSETH)", 4, {
    { 0, 2, "tx_timestamp", "Timestamp" },
    { 2, 2, "tsr", "Private time unit", flag = 0x8000 },
    { 2, 2, "ftype", "Field type", mask = 0x000F },
})
local RETH = header("reth", "RDMA Header (RETH)", 16, {
    { 0, 8, "va", "Virtual address", base = base.HEX },
    { 8, 4, "r_key", "Remote key", base = base.HEX },
    { 12, 4, "dmalen", "Message length" },
})
local IMMDT = header("immdt", "Immediate Data (ImmDt)", 4, {
    { 0, 4, "value", "Value", base = base.HEX },
})
local AETH = header("aeth", "Acknowledgement Header (AETH)", 4, {
    { 0, 1, "syndrome", "Syndrome", base = base.HEX, names = SYNDROMES },
    { 1, 3, "msn", "Message number" },
})
local SETH = header("seth", "SACK Header (SETH)", 28, {
    { 0, 2, "m", "Path advice", mask = 0x0060, names = PATH_ADVICE },
    { 0, 2, "pr", "Answers a probe", flag = 0x0002 },
    { 2, 2, "ack_psn_offset", "Triggering PSN's offset", signed = true, unless = "pr" },
    { 2, 2, "probe_id", "Probe id", only = "pr" },
    { 4, 4, "entropy", "Echoed EV", base = base.HEX },
    { 8, 2, "spdcid", "Source QP" },
    { 10, 2, "dpdcid", "Destination QP" },
    { 13, 3, "cack_psn", "Cumulative PSN" },
    { 16, 1, "cc_type", "Congestion control type", mask = 0xF0 },
    { 16, 1, "cc_fl", "Congestion control flags", mask = 0x0F },
    { 17, 1, "mpr", "Maximum PSN range, in 128 packets" },
    { 18, 2, "sack_offset", "Bitmap's offset", signed = true },
    { 20, 8, "bitmap", "Bitmap", base = base.HEX },
})
local CC_STATE = header("cc", "Congestion Control State (CC_STATE)", 8, {
    { 0, 2, "tx_timestamp", "Timestamp" },
    { 2, 2, "ooo_count", "Packets held out of order", mask = 0x7FFF },
    { 4, 1, "restore_cwnd", "Restore the window", flag = 0x80 },
    { 4, 1, "rcv_cwnd_pen", "Window penalty", mask = 0x7F },
    { 5, 3, "rcvd_bytes", "Received, in 256 bytes" },
})
local NETH = header("neth", "NACK Header (NETH)", 20, {
    { 2, 1, "reason", "Reason", base = base.HEX, names = NACK_REASONS },
    { 3, 1, "vendor_info", "Vendor information", base = base.HEX },
    { 4, 4, "entropy", "Echoed EV", base = base.HEX },
    { 8, 2, "spdcid", "Source QP" },
    { 10, 2, "dpdcid", "Destination QP" },
    { 13, 3, "nack_psn", "Refused PSN" },
    { 16, 1, "cc_type", "Congestion control type", mask = 0xF0 },
    { 16, 1, "cc_fl", "Congestion control flags", mask = 0x0F },
    { 18, 2, "tx_timestamp", "Timestamp" },
})
local PETH = header("peth", "Probe Header (PETH)", 16, {
    { 3, 1, "vendor_info", "Vendor information", base = base.HEX },
    { 4, 2, "probe_id", "Probe id" },
    { 8, 2, "spdcid", "Source QP" },
    { 10, 2, "dpdcid", "Destination QP" },
    { 12, 2, "tx_timestamp", "Timestamp" },
})
local ERTH = header("erth", "Endpoint Request Header (ERTH)", 16, {
    { 1, 1, "op", "Operation", mask = 0x03, names = ENDPOINT_OPS },
    { 3, 1, "vendor_info", "Vendor information", base = base.HEX },
    { 4, 4, "port_status_mask", "Reachable ports", base = base.HEX },
    { 12, 2, "tx_timestamp", "Timestamp" },
})
local EETH = header("eeth", "Endpoint Response Header (EETH)", 36, {
    { 1, 1, "op", "Operation", mask = 0x0C, names = ENDPOINT_OPS },
    { 28, 2, "tx_timestamp", "Timestamp" },
})

local CONTROL_HEADERS = {
    [0xD1] = { AETH },
    [0xD8] = { ERTH },
    [0xD9] = { EETH },
    [0xDC] = { SETH, CC_STATE },
    [0xDD] = { NETH },
    [0xDE] = { PETH },
}

local ev_field = declare("uint32", "ev", "Entropy value", base.HEX)
local trimmed_field = declare("bool", "trimmed", "Trimmed by a switch")
local sacked_field = declare("uint24", "seth.sacked_psn", "Received PSN", base.DEC)
local payload_field = declare("bytes", "payload", "Payload")
local payload_length_field = declare("uint16", "payload_length", "Payload length", base.DEC)
local pad_field = declare("bytes", "pad", "Pad")
local icrc_field = declare("uint32", "icrc", "Invariant CRC", base.HEX)
mrc.fields = mrc_fields

local too_short = ProtoExpert.new(
    "mrc.too_short", "Too short for its opcode", expert.group.MALFORMED, expert.severity.ERROR
)
mrc.experts = { too_short }

local ROLES = { [0] = "reserved", "T0", "T1", "downlink" }
local usid_fields = {
    block = ProtoField.uint32("usid.block", "Block", base.HEX),
    sid = ProtoField.uint16("usid.sid", "uSID", base.HEX),
    role = ProtoField.uint8("usid.role", "Role", base.DEC, ROLES),
    plane = ProtoField.uint8("usid.plane", "Plane"),
    index = ProtoField.uint16("usid.index", "Index"),
}
usid.fields = usid_fields
usid.prefs.planes = Pref.uint("Planes", 8, "More than 8 planes take bits from a uSID's index")
local USID_BLOCK = 0x5F000001

local hop_fields = {
    from = ProtoField.string("hop.from", "From"),
    from_port = ProtoField.uint16("hop.from_port", "From port"),
    to = ProtoField.string("hop.to", "To"),
    to_port = ProtoField.uint16("hop.to_port", "To port"),
}
hop.fields = hop_fields

local eth_source, eth_destination = Field.new("eth.src"), Field.new("eth.dst")
local ipv6_destination, ipv6_flow = Field.new("ipv6.dst"), Field.new("ipv6.flow")
local srh_segment, srh_left = Field.new("ipv6.routing.srh.addr"), Field.new("ipv6.routing.segleft")

local udp_ports, ip_protocols = DissectorTable.get("udp.port"), DissectorTable.get("ip.proto")
local roce, ipv6 = udp_ports:get_dissector(ROCE_PORT), Dissector.get("ipv6")

-- While a trimmed packet is being dissected: how many of the bytes after its UDP header are real.
local kept_bytes = nil

local function last(...)
    return select("#", ...) > 0 and select(-1, ...) or nil
end

local function is_set(number, flag)
    return math.floor(number / flag) % 2 == 1
end

-- MRC

local function headers_of(bth)
    local opcode = bth(0, 1):uint()
    if opcode > LAST_WRITE_OPCODE then
        return CONTROL_HEADERS[opcode]
    end
    local headers = is_set(bth(8, 1):uint(), 0x10) and { METH, TSETH, RETH } or { METH, RETH }
    if opcode == 0xC9 or opcode == 0xCB then
        table.insert(headers, IMMDT)
    end
    return headers
end

local function add_sacked(tree, tvb, start)
    local base_psn = tvb(start + 13, 3):uint() + tvb(start + 18, 2):int()
    local bitmap = tvb(start + 20, 8)
    for place = 0, 63 do
        if bitmap:bitfield(63 - place, 1) == 1 then
            tree:add(sacked_field, bitmap, (base_psn + place) % PSN_MODULUS):set_generated()
        end
    end
end

-- Adds the fields that end by `limit`, so that a header which was cut shows what is left of it.
local function add_header(tree, layout, tvb, start, limit)
    if start >= limit then
        return
    end
    local subtree = tree:add(layout.item, tvb(start, math.min(layout.size, limit - start)))
    local function has_flag(name)
        local row = layout.by_name[name]
        return is_set(tvb(start + row[1], row[2]):uint(), row.flag)
    end
    for _, row in ipairs(layout.rows) do
        local is_there = start + row[1] + row[2] <= limit
            and (not row.only or has_flag(row.only))
            and not (row.unless and has_flag(row.unless))
        if is_there then
            local item = subtree:add(row.field, tvb(start + row[1], row[2]))
            if row == SETH.by_name.bitmap then
                add_sacked(item, tvb, start)
            end
        end
    end
end

local function summary_of(tvb, limit)
    local opcode, flags = tvb(0, 1):uint(), tvb(8, 1):uint()
    local words = { OPCODES[opcode], "QP=" .. tvb(5, 3):uint(), "PSN=" .. tvb(9, 3):uint() }
    local function note(word)
        table.insert(words, word or nil)
    end
    if limit >= BTH_BYTES + 4 then
        local first, second, third = tvb(12, 1):uint(), tvb(13, 1):uint(), tvb(14, 1):uint()
        note(opcode == 0xD1 and SYNDROMES[first])
        note(opcode == 0xD8 and ENDPOINT_OPS[second % 4])
        note(opcode == 0xD9 and ENDPOINT_OPS[math.floor(second / 4) % 4])
        note(opcode == 0xDC and is_set(second, 0x02) and "[probe reply]")
        note(opcode == 0xDD and NACK_REASONS[third])
    end
    note(is_set(flags, 0x80) and "[AR]")
    note(is_set(flags, 0x20) and "[rtx]")
    note(kept_bytes and "[trimmed]")
    return table.concat(words, " ")
end

local function add_tail(tree, tvb, start, limit)
    local icrc_start = tvb:reported_len() - ICRC_BYTES
    local pad_bytes = tvb(1, 1):bitfield(2, 2)
    local payload_bytes = icrc_start - pad_bytes - start
    if payload_bytes < 0 then
        tree:add_proto_expert_info(too_short)
        return
    end
    if tvb(0, 1):uint() <= LAST_WRITE_OPCODE then
        tree:add(payload_length_field, payload_bytes):set_generated()
    end
    local function add(field, offset, size)
        if size > 0 and offset + size <= limit then
            tree:add(field, tvb(offset, size))
        end
    end
    add(payload_field, start, math.min(payload_bytes, limit - start))
    add(pad_field, start + payload_bytes, pad_bytes)
    add(icrc_field, icrc_start, ICRC_BYTES)
end

function mrc.dissector(tvb, pinfo, root)
    local limit = math.min(kept_bytes or math.huge, tvb:len())
    if limit < BTH_BYTES or not OPCODES[tvb(0, 1):uint()] then
        return roce and roce:call(tvb, pinfo, root) or 0
    end
    local summary = summary_of(tvb, limit)
    pinfo.cols.protocol, pinfo.cols.info = "MRC", summary
    local tree = root:add(mrc, tvb(0, limit)):append_text(", " .. summary)
    local flow = last(ipv6_flow())
    local ev = (flow and flow.value % 0x10000 or 0) * 0x10000 + pinfo.src_port
    tree:add(ev_field, ev):set_generated()
    if kept_bytes then
        tree:add(trimmed_field, true):set_generated()
    end
    add_header(tree, BTH, tvb, 0, limit)
    local start = BTH_BYTES
    for _, layout in ipairs(headers_of(tvb)) do
        add_header(tree, layout, tvb, start, limit)
        start = start + layout.size
    end
    add_tail(tree, tvb, start, limit)
    return tvb:len()
end

-- The outer header

local function port_of(mac)
    local prefix, plane = mac(0, 1):uint(), mac(1, 1):uint()
    if prefix == 0x02 then
        return "nic" .. mac(2, 4):uint(), plane
    end
    local tier = prefix % 4 == 2 and string.format("t%d", math.floor(prefix / 4) - 1)
    return tier and string.format("p%d-%s-%d", plane, tier, mac(2, 2):uint()), mac(4, 2):uint()
end

local function add_hop(root)
    local source, destination = eth_source(), eth_destination()
    if not (source and destination) then
        return
    end
    local from, from_port = port_of(source.range)
    local to, to_port = port_of(destination.range)
    if from and to then
        local tree = root:add(hop):append_text(string.format(", %s to %s", from, to))
        tree:add(hop_fields.from, source.range, from)
        tree:add(hop_fields.from_port, source.range, from_port)
        tree:add(hop_fields.to, destination.range, to)
        tree:add(hop_fields.to_port, destination.range, to_port)
    end
end

-- A path through a multiplane ends in a downlink. In any other fabric every uSID is a port's number.
local function names_ports(last_address)
    local last = 0
    for offset = 4, 14, 2 do
        local sid = last_address(offset, 2):uint()
        last = sid > 0 and sid or last
    end
    return math.floor(last / 0x4000) == 1
end

local function add_usids(tree, address, are_ports)
    local indices = are_ports and 0x4000 or 2048
    while not are_ports and indices > 1 and 0x4000 / indices < usid.prefs.planes do
        indices = indices / 2
    end
    for offset = 4, 14, 2 do
        local range = address(offset, 2)
        local sid = range:uint()
        if sid == 0 then
            return
        end
        local role, plane = math.floor(sid / 0x4000), math.floor(sid % 0x4000 / indices)
        local index = math.floor(sid % indices)
        local name = string.format("%s %d", are_ports and "port" or ROLES[role], index)
        local item = tree:add(usid_fields.sid, range):append_text(" (" .. name .. ")")
        if not are_ports then
            item:add(usid_fields.role, range, role)
            item:add(usid_fields.plane, range, plane)
        end
        item:add(usid_fields.index, range, index)
        tree:append_text(", " .. name)
    end
end

local function add_path(root, address)
    local tree = root:add(usid, address)
    tree:add(usid_fields.block, address(0, 4))
    local segment, left = srh_segment(), srh_left()
    local has_more = segment and left and left.value > 0
    local are_ports = names_ports(has_more and segment.range or address)
    add_usids(tree, address, are_ports)
    if has_more then
        add_usids(tree, segment.range, are_ports)
    end
end

-- The length that a trimmed packet's inner header still claims, or nil for any other packet.
local function length_before_trimming(tvb)
    local is_mrc = tvb:len() >= IPV6_BYTES + UDP_BYTES + BTH_BYTES
        and tvb(6, 1):uint() == IP_PROTO_UDP
        and tvb(IPV6_BYTES + 2, 2):uint() == ROCE_PORT
    local length = is_mrc and IPV6_BYTES + tvb(4, 2):uint()
    return is_mrc and length > tvb:reported_len() and length or nil
end

-- Stands between the two IPv6 headers. Wireshark would call a trimmed packet malformed for its
-- inner lengths, so it is given a copy that has been filled up with zeros, which are not shown.
function usid.dissector(tvb, pinfo, root)
    local outer = last(ipv6_destination())
    if outer and outer.range(0, 4):uint() == USID_BLOCK then
        add_hop(root)
        add_path(root, outer.range)
    end
    local length = length_before_trimming(tvb)
    if not length then
        return ipv6:call(tvb, pinfo, root)
    end
    local filled = tvb:bytes()
    filled:set_size(length)
    kept_bytes = tvb:len() - IPV6_BYTES - UDP_BYTES
    local succeeded, problem = pcall(ipv6.call, ipv6, filled:tvb("Trimmed packet"), pinfo, root)
    kept_bytes = nil
    assert(succeeded, problem)
    return tvb:len()
end

udp_ports:add(ROCE_PORT, mrc)
ip_protocols:add(IP_PROTO_IPV6, usid)
