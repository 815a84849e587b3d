"""Writes small traces, with the encoder of Chakra's makers."""

from chakra.schema.protobuf import et_def_pb2 as schema
from chakra.src.third_party.utils.protolib import encodeMessage

from twin.scenario import load

_FIELDS = {bool: "bool_val", int: "int64_val", str: "string_val"}


def node(kind, after=None, us=0, **attributes):
    """Without `after`, it follows the node before it."""
    fields = {
        key: attributes.pop(key) for key in ("name", "ctrl_deps", "inputs") if key in attributes
    }
    values = [
        schema.AttributeProto(name=name, **{_FIELDS[type(value)]: value})
        for name, value in attributes.items()
    ]
    return schema.Node(type=kind, duration_micros=us, attr=values, **fields), after


def compute(us, **more):
    return node(schema.COMP_NODE, us=us, **more)


def collective(name, size, **more):
    return node(schema.COMM_COLL_NODE, comm_type=getattr(schema, name), comm_size=size, **more)


def send(to, size=1000, **more):
    return node(schema.COMM_SEND_NODE, comm_type=5, comm_dst=to, comm_size=size, **more)


def receive(source, size=1000, **more):
    return node(schema.COMM_RECV_NODE, comm_type=6, comm_src=source, comm_size=size, **more)


def peerless(kind, size=1000, **more):
    """A send or a receive as the PyTorch converter writes it."""
    kinds = {"send": schema.COMM_SEND_NODE, "recv": schema.COMM_RECV_NODE}
    return node(kinds[kind], is_cpu_op=False, comm_size=size, **more)


def process_groups(text):
    return schema.Node(type=schema.METADATA_NODE, inputs={"values": f"['{text}']"}), None


def chakra(folder, *ranks):
    for rank, nodes in enumerate(ranks):
        with (folder / f"job.{rank}.et").open("wb") as file:
            encodeMessage(file, schema.GlobalMetadata(version="0.0.4"))
            for number, (each, after) in enumerate(nodes):
                each.id = number
                each.data_deps[:] = [number - 1][:number] if after is None else after
                encodeMessage(file, each)
    return folder / "job"


def aicb(folder, header, *rows):
    lines = [f"layer\t-1 {row}" for row in rows]
    path = folder / "job.txt"
    path.write_text(
        "\n".join([f"HYBRID_TRANSFORMER_FWD_IN_BCKWD {header}", str(len(rows)), *lines])
    )
    return path


def job(trace, gpus=4, library="ideal", **fabric):
    workload = {"trace": str(trace), "library": library}
    return load({"fabric": {"gpus": gpus, **fabric}, "workload": workload})
