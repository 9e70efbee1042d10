"""Where each data set's files come from, pinned by commit and SHA-256."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A file at `path` in the data folder or, with `members`, a folder taken from a tar archive.

    `members` is a pattern within the folder `inside` of the archive's top folder. A folder's `sha256` is
    that of its members' sorted `sha256sum` listing, since a host may recompress an archive.
    """

    path: str
    sha256: str
    url: str
    inside: str = ""
    members: str = ""


_RAW = "https://raw.githubusercontent.com"
_FACES = "wenyngcar/neural-network-face-images"
_FACES_COMMIT = "96b9b3f899b8aa79eaabb2875a45f7feedc7cece"
_OPTDIGITS = f"{_RAW}/arauhala/libreexp/d4cb62539585d38b8890fec40d15f4a05f5a91bb/test/optdigits"
_VOWELS = f"{_RAW}/killercookiee/School-Code/96efb51464d7e11e98932af8a4d6efaf76920361/AML/PetersonBarney"

SOURCES: dict[str, tuple[Source, ...]] = {
    "digits": (),
    "optdigits": (
        Source(
            "optdigits/optdigits-orig.tra",
            "b0649058daf39b41da11827b6f9d784333e85e7362539fe7afd26fef517b4a3f",
            f"{_OPTDIGITS}/optdigits-orig.tra",
        ),
        Source(
            "optdigits/optdigits-orig.cv",
            "686f79818680b16b5f5618e5f9e3dc792adfe7eb7c1d4ca7efa5d2c29aae3b28",
            f"{_OPTDIGITS}/optdigits-orig.cv",
        ),
        Source(
            "optdigits/optdigits-orig.wdep",
            "c2fb3a4024490dc12f07eea2ee4b51c39110ad16c1f908e616ba5c7adce1239c",
            f"{_OPTDIGITS}/optdigits-orig.wdep",
        ),
        Source(
            "optdigits/optdigits-orig.windep",
            "084b7b5b20a4580fea9e778178c84b93f48d42a9b33671589475d3d430a226fd",
            f"{_OPTDIGITS}/optdigits-orig.windep",
        ),
    ),
    "faces": (
        Source(
            "faces/all_train.list",
            "25598dd31a5c8b9c1471ea95ddde85f28121e04a2b43f83c93fa93155ce4eab5",
            f"{_RAW}/{_FACES}/{_FACES_COMMIT}/all_train.list",
        ),
        Source(
            "faces/all_test1.list",
            "a283a985be4c4a3dd9d4370efae3fe8e0122de809cdc0164a32663107bc1c55e",
            f"{_RAW}/{_FACES}/{_FACES_COMMIT}/all_test1.list",
        ),
        Source(
            "faces/all_test2.list",
            "3b9b370fc1d2645d14136d9670ac0789713968caa69e1ffbdfe5748762ce15b6",
            f"{_RAW}/{_FACES}/{_FACES_COMMIT}/all_test2.list",
        ),
        Source(
            "faces/faces",
            "6e5e3626a875094cc379b29a34040670b505a601f3c3dcc5696bc9ca3304c4ea",
            f"https://github.com/{_FACES}/archive/{_FACES_COMMIT}.tar.gz",
            inside="faces",
            members="*/*_4.pgm",
        ),
    ),
    "vowels": (
        Source(
            "vowels/verified_pb.data",
            "872881262b04e7cad013060e1af032bbee7223d96056efac95c7341b5a7c003d",
            f"{_VOWELS}/S3VYH_02/verified_pb.data",
        ),
    ),
}
