import hashlib

from farm.model.case import Case, sequence_text
from tests.support.benches import make_case


def hashed(text):
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def test_an_id_hashes_the_backend_and_what_differs_from_the_defaults():
    """The hashed text must never change, because stores contain these ids."""
    assert make_case().id == hashed("blas,f32,16x32x64")
    case = make_case((1, 2, 3), "f16", "cublas", transpose="TN", beta=0.5, compute="f16", ldc=9)
    assert case.id == hashed("cublas,f16,1x2x3,beta=0.5,compute=f16,ldc=9,transpose=TN")


def test_the_defaults_are_frozen():
    frozen = {"transpose": "NN", "layout": "col", "alpha": 1.0, "beta": 0.0, "init": "normal"}
    frozen |= {"offset_a": 0, "offset_b": 0, "offset_c": 0, "workspace": 2**25}
    frozen |= {"kind": "gemm", "batch": 1}
    frozen |= {"batch_mode": "strided", "stride_a": -1, "stride_b": -1, "stride_c": -1, "gap": 0}
    frozen |= {"pointer_mode": "host", "alpha_imag": 0.0, "beta_imag": 0.0, "b_dtype": "same"}
    frozen |= {"scale_a": 1.0, "scale_b": 1.0, "scale_d": 1.0, "algo": "default"}
    frozen |= dict.fromkeys(("epilogue", "modes", "einsum", "d", "probe"), "none")
    assert frozen.items() <= Case._field_defaults.items()


def test_every_axis_changes_the_id_and_the_name():
    case = make_case()
    texts = {"backend": "cublas", "transpose": "NT", "layout": "row", "init": "ones", "kind": "x"}
    texts["after"] = sequence_text([case])
    others = [
        case._replace(**{axis: texts.get(axis, "f16") if isinstance(value, str) else value + 1})
        for axis, value in case._asdict().items()
    ]
    assert len({each.id for each in [case, *others]}) == len(case) + 1
    assert len({each.name for each in [case, *others]}) == len(case) + 1


def test_flops_and_traffic_count_only_what_the_call_must_do():
    assert make_case((2, 3, 5), "f16", out_dtype="f32").traffic == (10 + 15) * 2 + 6 * 4
    assert make_case((2, 3, 5), beta=1.0).traffic == (10 + 15 + 2 * 6) * 4
    assert make_case((2, 3, 5)).flops == 60
    assert make_case((2, 3, 5), alpha=0.0).flops == 0
    assert make_case((2, 3, 5), "c64", batch=7).flops == 7 * 4 * 60
    assert make_case((2, 3, 5), batch=7, stride_a=0).traffic == (10 + 7 * 15 + 7 * 6) * 4


def test_a_name_does_not_depend_on_an_equal_value_of_another_type_that_came_first():
    case = make_case((3, 5, 7))
    first, second = (case._replace(strided_call=x, beta=y) for x, y in ((1, 17), (True, 17.0)))
    assert first.name == second.name and "beta=17.0" in second.name
    assert "strided_call=True" in second.name
