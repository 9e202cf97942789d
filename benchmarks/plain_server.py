"""The server that a user could write: one route around sentence-transformers and scikit-learn. Takes the port."""

import sys

import uvicorn
from fastapi import FastAPI
from rivals import MINI, columns_of
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

app, encoder, (texts, labels) = FastAPI(), SentenceTransformer(MINI, device="cpu"), columns_of("train.csv")
head = LogisticRegression(C=20, max_iter=200).fit(encoder.encode(texts, normalize_embeddings=True), labels["category"])


@app.get("/health")
@app.post("/empty")
async def empty() -> dict:
    return {}


@app.post("/v1/predict")
def predict(request: dict) -> list[dict[str, float]]:
    found = head.predict_proba(
        encoder.encode([record["state"] for record in request["records"]], normalize_embeddings=True)
    )
    return [dict(zip(head.classes_.tolist(), row, strict=True)) for row in found.tolist()]


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
