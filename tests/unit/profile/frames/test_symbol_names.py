import pytest

from fleetprof.profile.frames.symbol_names import readable_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("deflate", "deflate"),
        ("crc32.part.0.cold", "crc32"),
        ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
        (
            "_ZN4gloo9transport3tcp13UnboundBuffer8waitRecvEPii",
            "gloo::transport::tcp::UnboundBuffer::waitRecv",
        ),
        ("_ZN2at12_GLOBAL__N_13addIfEEvRKSt6vectorIT_SaIS3_EE.isra.0", "at::add"),
        ("_ZNKSt8functionIFviEEclEi", "std::function::operator()"),
        ("_ZN3BoxlsERKS_", "Box::operator<<"),
        ("_Znwm", "operator new"),
        ("_ZN5regex4exec6search17h0123456789abcdefE", "regex::exec::search"),
        ("_ZN42_$LT$shop..Cart$u20$as$u20$core..Clone$GT$5clone17h0123456789abcdefE", "shop::Cart::clone"),
        ("_RNvNtCs1234_4shop4cart5total", "shop::cart::total"),
        ("__pyx_pw_4shop_4cart_3total", "shop.cart.total"),
        ("__pyx_pf_4shop_4Cart_4find_best", "shop.Cart.find_best"),
        ("__pyx_fuse_1__pyx_f_4shop_5_math__dot._omp_fn.0", "shop._math._dot"),
        ("CPyDef_shop___Cart_____len__", "shop.Cart.__len__"),
        ("CPyPy_total", "total"),
        ("_Zbroken", "_Zbroken"),
    ],
)
def test_a_symbol_gets_its_authors_name(symbol, name):
    assert readable_name(symbol) == name
